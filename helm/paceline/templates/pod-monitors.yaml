{{- /* deploy/monitoring/prometheus.yaml says the same to a plain Prometheus. */}}
{{- $monitors := .Values.monitoring.podMonitors }}
{{- if $monitors.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "paceline.metadata" (list . "paceline-jobs" .Release.Namespace) }}
  {{- with $monitors.labels }}
  {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if not .Values.namespaced }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchExpressions: [{key: paceline.dev/job, operator: Exists}]
  podMetricsEndpoints:
    - port: paceline-http
      interval: {{ quote $monitors.interval }}
      tlsConfig:
        serverName: paceline-job
        ca: {configMap: {name: {{ include "paceline.authority" . }}, key: jobs.crt}}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_annotation_paceline_dev_scheme], regex: (https), targetLabel: __scheme__}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_paceline_dev_uid], targetLabel: __param_token}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_paceline_dev_job], targetLabel: training_job}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_paceline_dev_role], targetLabel: role}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_paceline_dev_index], targetLabel: index}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "paceline.metadata" (list . (include "paceline.name" .) .Release.Namespace) }}
  {{- with $monitors.labels }}
  {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "paceline.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ quote $monitors.interval }}
      scheme: https
      tlsConfig:
        serverName: paceline-operator
        ca: {configMap: {name: {{ include "paceline.authority" . }}, key: ca.crt}}
      authorization:
        credentials: {name: paceline-metrics, key: token}
      # A job's series keep the job's namespace.
      honorLabels: true
{{- end }}
