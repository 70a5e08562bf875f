# For `promtool test rules`. Samples are a minute apart. Each test has a job for each case, and
# lists all the alerts that fire, so the other jobs are those that must stay quiet.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a stall that the operator sees, with no coordinator scraped
    interval: 1m
    input_series:
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="stuck", pod="a"}', values: 0+1x10 10x19 11+1x10}
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="stuck", pod="b"}', values: 0+1x10 10x19 11+1x10}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="stuck", state="Running"}', values: 1x15 0x25}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="stuck", state="Restarting"}', values: 0x15 1x25}
      - {series: 'paceline_operator_job_step{namespace="other", training_job="stuck"}', values: 0+1x40}
      - {series: 'paceline_operator_job_state{namespace="other", training_job="stuck", state="Running"}', values: 1x40}
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="long-steps"}', values: 0x8 1x8 2x8 3x8 4x8}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="long-steps", state="Running"}', values: 1x40}
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="done"}', values: 9x40}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="done", state="Running"}', values: 0x40}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="done", state="Succeeded"}', values: 1x40}
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="failed"}', values: 9x40}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="failed", state="Failed"}', values: 1x40}
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="suspended"}', values: 9x40}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="suspended", state="Suspended"}', values: 1x40}
    alert_rule_test:
      - {alertname: PacelineJobStalled, eval_time: 20m}
      - alertname: PacelineJobStalled
        eval_time: 26m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: stuck, severity: critical}
            exp_annotations: &stalled
              summary: A training job makes no progress.
              description: >-
                ml/stuck has made no step for over 10 minutes.
                `kubectl describe trainingjob` says what it waits for.
      - {alertname: PacelineJobStalled, eval_time: 32m}

  - name: a stall that the coordinator sees, with the operator away or behind
    interval: 1m
    input_series:
      - {series: 'paceline_step{namespace="ml", training_job="stuck", role="coordinator"}', values: 9x20}
      - {series: 'paceline_state{namespace="ml", training_job="stuck", state="Running"}', values: 1x20}
      - {series: 'paceline_step{namespace="ml", training_job="unseen", role="coordinator"}', values: 0+1x20}
      - {series: 'paceline_operator_job_step{namespace="ml", training_job="unseen"}', values: 0x20}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="unseen", state="Running"}', values: 1x20}
    alert_rule_test:
      - alertname: PacelineJobStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: stuck, severity: critical}
            exp_annotations: *stalled

  - name: restarts of trainers, counted over a change of coordinator
    interval: 1m
    input_series:
      - {series: 'paceline_restarts_total{namespace="ml", training_job="loop", component="trainer", cause="error", pod="a"}', values: 0x4 1x4 stale}
      - {series: 'paceline_restarts_total{namespace="ml", training_job="loop", component="trainer", cause="error", pod="b"}', values: _x11 2x4 3x50}
      - {series: 'paceline_state{namespace="ml", training_job="loop", state="Running"}', values: 1x60}
      - {series: 'paceline_restarts_total{namespace="ml", training_job="one-node", component="worker", cause="died"}', values: 0x4 8x55}
      - {series: 'paceline_state{namespace="ml", training_job="one-node", state="Running"}', values: 1x60}
      - {series: 'paceline_restarts_total{namespace="ml", training_job="evicted", component="worker", cause="terminated"}', values: 0+1x60}
      - {series: 'paceline_restarts_total{namespace="ml", training_job="evicted", component="coordinator", cause="replaced"}', values: 0+1x60}
      - {series: 'paceline_state{namespace="ml", training_job="evicted", state="Running"}', values: 1x60}
    alert_rule_test:
      - {alertname: PacelineJobRestartLoop, eval_time: 14m}
      - alertname: PacelineJobRestartLoop
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: loop, severity: warning}
            exp_annotations: &loop
              summary: A training job keeps restarting.
              description: >-
                Trainers or pods of ml/loop failed 3 times in 30 minutes.
                `kubectl describe trainingjob` and the coordinator's log have the causes.
      - {alertname: PacelineJobRestartLoop, eval_time: 40m}

  - name: restarts of a coordinator that never lives to be scraped
    interval: 1m
    input_series:
      - {series: 'paceline_operator_job_restarts_total{namespace="ml", training_job="loop"}', values: 0 1 2 3 3}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="loop", state="Starting"}', values: 1x4}
      - {series: 'paceline_operator_job_restarts_total{namespace="ml", training_job="failed"}', values: 0 1 2 3 3}
      - {series: 'paceline_operator_job_state{namespace="ml", training_job="failed", state="Failed"}', values: 0 0 0 1 1}
    alert_rule_test:
      - alertname: PacelineJobRestartLoop
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: loop, severity: warning}
            exp_annotations: *loop

  - name: an old checkpoint, only with work to lose
    interval: 1m
    input_series:
      - {series: 'paceline_checkpoint_age_seconds{namespace="ml", training_job="unsaved"}', values: 0+60x80 0}
      - {series: 'paceline_checkpoint_step{namespace="ml", training_job="unsaved"}', values: 0x80 80}
      - {series: 'paceline_step{namespace="ml", training_job="unsaved", role="coordinator"}', values: 0+1x81}
      - {series: 'paceline_checkpoint_age_seconds{namespace="ml", training_job="idle"}', values: 0+60x81}
      - {series: 'paceline_checkpoint_step{namespace="ml", training_job="idle"}', values: 9x81}
      - {series: 'paceline_step{namespace="ml", training_job="idle", role="coordinator"}', values: 9x81}
      - {series: 'paceline_checkpoint_age_seconds{namespace="ml", training_job="resumed"}', values: _x68 86400+60x4 0+60x8}
      - {series: 'paceline_checkpoint_step{namespace="ml", training_job="resumed"}', values: _x68 9x4 14x8}
      - {series: 'paceline_step{namespace="ml", training_job="resumed", role="coordinator"}', values: _x68 9+1x13}
    alert_rule_test:
      - {alertname: PacelineCheckpointOld, eval_time: 60m}
      - alertname: PacelineCheckpointOld
        eval_time: 72m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: unsaved, severity: warning}
            exp_annotations:
              summary: A training job has much unsaved work.
              description: >-
                The newest checkpoint of ml/unsaved is 1h 12m 0s old.
                Look for a full volume, and at the job's `checkpoint` field.
      - {alertname: PacelineCheckpointOld, eval_time: 81m}

  - name: one process that straggles for any cause, and not several in turn
    interval: 1m
    input_series:
      - {series: 'paceline_straggler{namespace="ml", training_job="a", process="worker-1", cause="slow"}', values: 1x9 stale}
      - {series: 'paceline_straggler{namespace="ml", training_job="a", process="worker-1", cause="stuck"}', values: _x10 1x9 stale}
      - {series: 'paceline_straggler{namespace="ml", training_job="b", process="worker-0", cause="slow"}', values: 1x9 stale}
      - {series: 'paceline_straggler{namespace="ml", training_job="b", process="worker-1", cause="slow"}', values: _x10 1x9 stale}
    alert_rule_test:
      - {alertname: PacelinePersistentStraggler, eval_time: 14m}
      - alertname: PacelinePersistentStraggler
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: a, process: worker-1, severity: warning}
            exp_annotations:
              summary: One process holds a training job back.
              description: >-
                worker-1 of ml/a has straggled for 15 minutes. Look at its node, or delete its pod.
      - {alertname: PacelinePersistentStraggler, eval_time: 21m}

  - name: a loss that is not finite, now or between two scrapes
    interval: 1m
    input_series:
      - {series: 'paceline_nonfinite_losses_total{namespace="ml", training_job="once"}', values: 0 0 1x20}
      - {series: 'paceline_loss{namespace="ml", training_job="once"}', values: 1x22}
      - {series: 'paceline_loss{namespace="ml", training_job="nan"}', values: 1 1 NaN NaN 1x18}
      - {series: 'paceline_loss{namespace="ml", training_job="inf"}', values: 1 1 Inf -Inf 1x18}
      - {series: 'paceline_loss{namespace="ml", training_job="fine"}', values: 0 1e38 -3 0 1x18}
      - {series: 'paceline_nonfinite_losses_total{namespace="ml", training_job="fine"}', values: 5x22}
    alert_rule_test:
      - {alertname: PacelineLossNotFinite, eval_time: 1m}
      - alertname: PacelineLossNotFinite
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: once, severity: warning}
            exp_annotations:
              summary: A training job's loss is not finite.
              description: >-
                ml/once had a loss of NaN or infinity in the last 10 minutes.
                If it lasts, lower the learning rate or look at the data.
      - {alertname: PacelineLossNotFinite, eval_time: 15m}
    promql_expr_test:
      - expr: count by (training_job) (ALERTS{alertname="PacelineLossNotFinite", alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{training_job="once"}', value: 1}
          - {labels: '{training_job="nan"}', value: 1}
          - {labels: '{training_job="inf"}', value: 1}

  - name: a mismatch for half an hour, and a quarantine for as long as it lasts
    interval: 1m
    input_series:
      - {series: 'paceline_mismatches_total{namespace="ml", training_job="a"}', values: 0 0 1x60}
      - {series: 'paceline_quarantined_workers{namespace="ml", training_job="a"}', values: 0x62}
      - {series: 'paceline_mismatches_total{namespace="ml", training_job="b"}', values: 2x62}
      - {series: 'paceline_quarantined_workers{namespace="ml", training_job="b"}', values: 0x40 1x20}
    alert_rule_test:
      - alertname: PacelineWorkerMiscomputes
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: ml, training_job: a, severity: warning}
            exp_annotations:
              summary: A training job has computed two results for the same work.
              description: >-
                A check of ml/a has found a mismatch, or has a worker quarantined.
                `kubectl describe trainingjob` names the node, whose hardware needs a test.
      - {alertname: PacelineWorkerMiscomputes, eval_time: 35m}
    promql_expr_test:
      - expr: count by (training_job) (ALERTS{alertname="PacelineWorkerMiscomputes"})
        eval_time: 60m
        exp_samples:
          - {labels: '{training_job="b"}', value: 1}
