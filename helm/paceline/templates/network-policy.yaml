{{- /* The operator makes each job's. A rule whose `from` is empty admits everyone. */}}
{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "paceline.metadata" (list . (include "paceline.name" .) .Release.Namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "paceline.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- $api := and .Values.api.enabled (or $policy.apiFrom (kindIs "invalid" $policy.apiFrom)) }}
  {{- if or $api $policy.metricsFrom }}
  ingress:
    {{- if $api }}
    - ports: [{port: 8080}]
      {{- with $policy.apiFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 8081}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- end }}
{{- end }}
