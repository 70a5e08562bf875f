{{/* The Service's name is fixed, so a namespace holds one release, and other names are fixed too. */}}
{{- define "paceline.name" -}}
paceline-operator
{{- end }}

{{/* Starts cluster-scoped names. Neither part can hold a colon, so no two releases collide. */}}
{{- define "paceline.clusterName" -}}
paceline:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{/* Of the operator's Secret with its key, and of the ConfigMap with its certificates. */}}
{{- define "paceline.authority" -}}
{{ include "paceline.name" . }}-authority
{{- end }}

{{- define "paceline.scheme" -}}
{{ if and (eq (toString .Values.encryption) "none") (not .Values.api.tls.secretName) }}http{{ else }}https{{ end }}
{{- end }}

{{- define "paceline.selector" -}}
app.kubernetes.io/name: paceline
app.kubernetes.io/component: operator
{{- end }}

{{- define "paceline.labels" -}}
{{ include "paceline.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end }}

{{/* Takes a list of the root context, a name, and a namespace or "" for the whole cluster. */}}
{{- define "paceline.metadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "paceline.labels" (first .) | nindent 4 }}
{{- end }}

{{/* Binds a role to the operator, and opens the role, whose rules follow. Takes the same list. */}}
{{- define "paceline.role" -}}
{{- $root := first . }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 2)) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "paceline.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "paceline.name" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "paceline.metadata" . }}
{{- end }}
