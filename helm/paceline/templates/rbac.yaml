{{- $name := include "paceline.name" . }}
{{- $authority := include "paceline.authority" . }}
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
  # A worker's log has the versions of its requirements.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, patch]
  # It deletes a claim only for a caller of the API. Some clusters also let only those who may do
  # so change a claim's owner.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, patch]
  {{- if .Values.networkPolicy.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, patch]
  {{- end }}
  # A job keeps the gang scheduler that it began with, whatever the chart has come to say.
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, patch]
  {{- if .Values.api.enabled }}
  - apiGroups: [paceline.dev]
    resources: [trainingjobs]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [pods]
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
---
{{ include "paceline.role" (list . $authority .Release.Namespace) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $authority }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $authority }}]
    verbs: [create, patch]
---
{{ include "paceline.role" (list . (print $clusterName ":reviews") "") }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
