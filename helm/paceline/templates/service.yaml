{{- if .Values.api.enabled -}}
apiVersion: v1
kind: Service
{{ include "paceline.metadata" (list . "paceline-api" .Release.Namespace) }}
  {{- with .Values.api.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ quote .Values.api.service.type }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "paceline.selector" . | nindent 4 }}
  ports:
    - name: api
      port: 8080
      targetPort: api
      appProtocol: {{ include "paceline.scheme" . }}
{{- end }}
