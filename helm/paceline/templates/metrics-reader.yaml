{{- /* The right to read the operator's metrics, and for the PodMonitor an account that has it. */}}
{{- $role := print (include "paceline.clusterName" .) ":metrics" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "paceline.metadata" (list . $role "") }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if .Values.monitoring.podMonitors.enabled }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "paceline.metadata" (list . "paceline-metrics" .Release.Namespace) }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
{{ include "paceline.metadata" (list . "paceline-metrics" .Release.Namespace) }}
  annotations:
    kubernetes.io/service-account.name: paceline-metrics
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "paceline.metadata" (list . $role "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: paceline-metrics, namespace: {{ quote .Release.Namespace }}}
{{- end }}
