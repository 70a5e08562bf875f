# The image of the operator, and of jobs' pods whose template names none.
image:
  repository: paceline
  tag: dev
  pullPolicy: IfNotPresent
# A list of {name: ...}. Jobs' pods name them too, so each must also be in the jobs' namespaces.
imagePullSecrets: []

# One replica leads and runs the jobs. All serve the REST API.
replicas: 2

# Runs only the jobs of the release's namespace, with a Role in place of a ClusterRole.
namespaced: false

# The claim that is made for a job whose `storage` says nothing else.
storage:
  size: 10Gi
  className: ""  # Empty: the cluster's default.

# The REST API: the Service paceline-api, port 8080.
api:
  enabled: true
  tls:
    # A kubernetes.io/tls Secret. Empty: the operator makes a certificate, and publishes its
    # authority as ca.crt in the ConfigMap paceline-operator-authority.
    secretName: ""
    names: []  # Host names and addresses for that certificate, beside the Service's own.
  service:
    type: ClusterIP
    annotations: {}

# `none` lets other hosts use the API and the operator's metrics without TLS. A job has its own
# spec.encryption.
encryption: auto

# Makes a PodGroup for each job, for a scheduler that you have installed. Kueue needs no setting.
gangScheduler:
  kind: ""  # volcano or scheduler-plugins.
  schedulerName: ""  # Empty: volcano, or scheduler-plugins-scheduler.

# Limits who may connect to the operator's pods and to each job's.
networkPolicy:
  enabled: true
  # The NetworkPolicy peers that may reach the REST API, which checks tokens itself. Null: anybody.
  apiFrom: null
  # The peers that may read the metrics of the operator and of jobs.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # ConfigMaps that Grafana's sidecar loads.
  dashboards:
    enabled: true
    namespace: ""  # One that the sidecar watches. Empty: the release's.
    labels: {grafana_dashboard: "1"}
    annotations: {}
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
  podMonitors:
    enabled: false
    labels: {}
    interval: 15s  # At most 2m, since the alerts compare scrapes within 5 minutes.
  alerts:
    enabled: false
    labels: {}
    stalledMinutes: 10  # Keep it above your longest step, evaluation or start.
    restarts: 3  # In 30 minutes.
    checkpointMinutes: 60
    stragglerMinutes: 15

# The rest applies to the operator's pods only.
logFormat: text  # Or json. A job has its own spec.logFormat.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}
# Set both to null where the cluster assigns them.
runAsUser: 65532
runAsGroup: 65532
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []  # Empty: on different nodes where possible.
