{{- /*
Extends the built-in roles. Creating a job amounts to creating pods, Services, Secrets and claims,
which `edit` can already do, and a job shows no more than its pods and their logs, which `view` can
already read. Nobody gets to write the status, which is the operator's memory.
*/}}
{{- if not .Values.namespaced }}
{{- $clusterName := include "paceline.clusterName" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "paceline.metadata" (list . (print $clusterName ":view") "") }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [paceline.dev]
    resources: [trainingjobs]
    verbs: [get, list, watch]
  - apiGroups: [paceline.dev]
    resources: [trainingjobs/scale]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "paceline.metadata" (list . (print $clusterName ":edit") "") }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [paceline.dev]
    resources: [trainingjobs]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [paceline.dev]
    resources: [trainingjobs/scale]
    verbs: [update, patch]
{{- end }}
