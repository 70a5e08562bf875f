{{- $name := include "paceline.name" . }}
{{- $clusterName := include "paceline.clusterName" . -}}
apiVersion: v1
kind: ServiceAccount
{{ include "paceline.metadata" (list . $name .Release.Namespace) }}
---
{{- if .Values.namespaced }}
{{ include "paceline.role" (list . $name .Release.Namespace) }}
{{- else }}
{{ include "paceline.role" (list . (print $clusterName ":operator") "") }}
{{- end }}
rules:
  - apiGroups: [paceline.dev]
    resources: [trainingjobs]
    verbs: [list, watch, delete]
  # Some clusters let an owner reference block deletion only with the right to update finalizers.
  - apiGroups: [paceline.dev]
    resources: [trainingjobs/status, trainingjobs/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [secrets, persistentvolumeclaims, events]
    verbs: [create]
  {{- if .Values.api.enabled }}
  - apiGroups: [paceline.dev]
    resources: [trainingjobs]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
---
{{ include "paceline.role" (list . (print $name "-lease") .Release.Namespace) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  # RBAC cannot limit creation to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
{{- if .Values.api.enabled }}
---
{{ include "paceline.role" (list . (print $clusterName ":reviews") "") }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
{{- end }}
