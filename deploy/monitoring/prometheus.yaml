# For a Prometheus in the cluster, without the Prometheus Operator. It gives the same labels as the
# chart's PodMonitors. Its account must be able to list and watch pods, and be bound to the
# ClusterRole paceline:paceline:paceline:metrics. The two certificates are in the operator's
# ConfigMap paceline-operator-authority: put them beside this file.
global:
  scrape_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: paceline-jobs
    tls_config: {ca_file: jobs.crt, server_name: paceline-job}
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: paceline.dev/job}]
    relabel_configs:
      - {action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: (Failed|Succeeded)}
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: paceline-http}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_container_name], target_label: container}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_annotation_paceline_dev_scheme], regex: (https), target_label: __scheme__}
      - {source_labels: [__meta_kubernetes_pod_label_paceline_dev_uid], target_label: __param_token}
      - {source_labels: [__meta_kubernetes_pod_label_paceline_dev_job], target_label: training_job}
      - {source_labels: [__meta_kubernetes_pod_label_paceline_dev_role], target_label: role}
      - {source_labels: [__meta_kubernetes_pod_label_paceline_dev_index], target_label: index}

  - job_name: paceline-operator
    scheme: https
    tls_config: {ca_file: ca.crt, server_name: paceline-operator}
    authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
    # A job's series keep the job's namespace.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [paceline]}  # Where the operator is installed.
        selectors:
          - role: pod
            label: app.kubernetes.io/name=paceline,app.kubernetes.io/component=operator
    relabel_configs:
      - {action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: (Failed|Succeeded)}
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_container_name], target_label: container}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
