{{- /* The operator's certificates are no secret, and whoever calls the job API needs them. */}}
{{- $authority := include "paceline.authority" . }}
{{- $name := print $authority "-reader" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "paceline.metadata" (list . $name .Release.Namespace) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $authority }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "paceline.metadata" (list . $name .Release.Namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
