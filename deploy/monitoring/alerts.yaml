# Generated from helm/paceline by `make generate`. Do not edit.
groups:
- name: paceline
  rules:
  - alert: PacelineJobStalled
    expr: |
      max by (namespace, training_job) (
        changes(paceline_operator_job_step{training_job!=""}[5m])
        or changes(paceline_step{training_job!="", role="coordinator"}[5m])
      ) == 0
      and on (namespace, training_job) (
        paceline_operator_job_state{training_job!="", state=~"Starting|Running|Restarting"} == 1
        or paceline_state{training_job!="", state=~"Starting|Running|Recovering|Finishing"} == 1
      )
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: A training job makes no progress.
      description: '{{ $labels.namespace }}/{{ $labels.training_job }} has made no step for
        over 10 minutes. `kubectl describe trainingjob` says what it waits for.'
  - alert: PacelineJobRestartLoop
    expr: |
      max by (namespace, training_job) (
        changes(
          sum by (namespace, training_job) (
            max by (namespace, training_job, component, cause) (
              paceline_restarts_total{training_job!="", cause!~"terminated|replaced"}
            )
          )[30m:1m]
        )
        or changes(paceline_operator_job_restarts_total{training_job!=""}[30m])
      ) >= 3
      and on (namespace, training_job) (
        paceline_operator_job_state{training_job!="", state=~"Starting|Running|Restarting"} == 1
        or paceline_state{training_job!="", state=~"Starting|Running|Recovering|Finishing"} == 1
      )
    labels:
      severity: warning
    annotations:
      summary: A training job keeps restarting.
      description: Trainers or pods of {{ $labels.namespace }}/{{ $labels.training_job }} failed
        {{ $value }} times in 30 minutes. `kubectl describe trainingjob` and the coordinator's
        log have the causes.
  - alert: PacelineCheckpointOld
    expr: |
      min by (namespace, training_job) (paceline_checkpoint_age_seconds{training_job!=""}) > 60 * 60
      and max by (namespace, training_job) (paceline_step{role="coordinator"})
        > max by (namespace, training_job) (paceline_checkpoint_step)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A training job has much unsaved work.
      description: The newest checkpoint of {{ $labels.namespace }}/{{ $labels.training_job
        }} is {{ $value | humanizeDuration }} old. Look for a full volume, and at the job's
        `checkpoint` field.
  - alert: PacelinePersistentStraggler
    expr: |
      max by (namespace, training_job, process) (paceline_straggler{training_job!=""}) == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: One process holds a training job back.
      description: '{{ $labels.process }} of {{ $labels.namespace }}/{{ $labels.training_job
        }} has straggled for 15 minutes. Look at its node, or delete its pod.'
  - alert: PacelineLossNotFinite
    expr: |
      count by (namespace, training_job) (
        increase(paceline_nonfinite_losses_total{training_job!=""}[10m]) > 0
        or paceline_loss{training_job!=""} * 0 != 0
      )
    labels:
      severity: warning
    annotations:
      summary: A training job's loss is not finite.
      description: '{{ $labels.namespace }}/{{ $labels.training_job }} had a loss of NaN or
        infinity in the last 10 minutes. If it lasts, lower the learning rate or look at the
        data.'
  - alert: PacelineWorkerMiscomputes
    expr: |
      max by (namespace, training_job) (paceline_quarantined_workers{training_job!=""}) > 0
      or max by (namespace, training_job) (increase(paceline_mismatches_total{training_job!=""}[30m])) > 0
    labels:
      severity: warning
    annotations:
      summary: A training job has computed two results for the same work.
      description: A check of {{ $labels.namespace }}/{{ $labels.training_job }} has found a
        mismatch, or has a worker quarantined. `kubectl describe trainingjob` names the node,
        whose hardware needs a test.
