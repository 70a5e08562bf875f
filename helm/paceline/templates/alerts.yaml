{{- /*
Each alert is aggregated to its job, so that it survives the replacement of a pod. What the operator
says and what the coordinator says are joined with `or`, so that either is enough.
*/}}
{{- $alerts := .Values.monitoring.alerts }}
{{- if $alerts.enabled }}
{{- $own := ternary (printf "namespace=%q" .Release.Namespace) `training_job!=""` .Values.namespaced }}
{{- $byJob := "by (namespace, training_job)" }}
{{- $job := "{{ $labels.namespace }}/{{ $labels.training_job }}" }}
{{- $active := printf `paceline_operator_job_state{%[1]s, state=~"Starting|Running|Restarting"} == 1
or paceline_state{%[1]s, state=~"Starting|Running|Recovering|Finishing"} == 1` $own -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "paceline.metadata" (list . "paceline" .Release.Namespace) }}
  {{- with $alerts.labels }}
  {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  groups:
    - name: paceline
      rules:
        - alert: PacelineJobStalled
          expr: |
            max {{ $byJob }} (
              changes(paceline_operator_job_step{ {{- $own -}} }[5m])
              or changes(paceline_step{ {{- $own }}, role="coordinator"}[5m])
            ) == 0
            and on (namespace, training_job) (
              {{- $active | nindent 14 }}
            )
          for: {{ int $alerts.stalledMinutes }}m
          labels: {severity: critical}
          annotations:
            summary: A training job makes no progress.
            description: >-
              {{ $job }} has made no step for over {{ int $alerts.stalledMinutes }} minutes.
              `kubectl describe trainingjob` says what it waits for.

        # It counts the minutes that had a restart, so one fault that takes many pods is no loop.
        - alert: PacelineJobRestartLoop
          expr: |
            max {{ $byJob }} (
              changes(
                sum {{ $byJob }} (
                  max by (namespace, training_job, component, cause) (
                    paceline_restarts_total{ {{- $own }}, cause!~"terminated|replaced"}
                  )
                )[30m:1m]
              )
              or changes(paceline_operator_job_restarts_total{ {{- $own -}} }[30m])
            ) >= {{ int $alerts.restarts }}
            and on (namespace, training_job) (
              {{- $active | nindent 14 }}
            )
          labels: {severity: warning}
          annotations:
            summary: A training job keeps restarting.
            description: >-
              Trainers or pods of {{ $job }} failed {{ "{{ $value }}" }} times in 30 minutes.
              `kubectl describe trainingjob` and the coordinator's log have the causes.

        - alert: PacelineCheckpointOld
          expr: |
            min {{ $byJob }} (paceline_checkpoint_age_seconds{ {{- $own -}} }) > {{ int $alerts.checkpointMinutes }} * 60
            and max {{ $byJob }} (paceline_step{role="coordinator"})
              > max {{ $byJob }} (paceline_checkpoint_step)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A training job has much unsaved work.
            description: >-
              The newest checkpoint of {{ $job }} is {{ "{{ $value | humanizeDuration }}" }} old.
              Look for a full volume, and at the job's `checkpoint` field.

        - alert: PacelinePersistentStraggler
          expr: |
            max by (namespace, training_job, process) (paceline_straggler{ {{- $own -}} }) == 1
          for: {{ int $alerts.stragglerMinutes }}m
          labels: {severity: warning}
          annotations:
            summary: One process holds a training job back.
            description: >-
              {{ "{{ $labels.process }}" }} of {{ $job }} has straggled for {{ int $alerts.stragglerMinutes }} minutes.
              Look at its node, or delete its pod.

        # The counter sees what falls between scrapes. Only NaN and infinity times 0 are not 0.
        - alert: PacelineLossNotFinite
          expr: |
            count {{ $byJob }} (
              increase(paceline_nonfinite_losses_total{ {{- $own -}} }[10m]) > 0
              or paceline_loss{ {{- $own -}} } * 0 != 0
            )
          labels: {severity: warning}
          annotations:
            summary: A training job's loss is not finite.
            description: >-
              {{ $job }} had a loss of NaN or infinity in the last 10 minutes.
              If it lasts, lower the learning rate or look at the data.

        - alert: PacelineWorkerMiscomputes
          expr: |
            max {{ $byJob }} (paceline_quarantined_workers{ {{- $own -}} }) > 0
            or max {{ $byJob }} (increase(paceline_mismatches_total{ {{- $own -}} }[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A training job has computed two results for the same work.
            description: >-
              A check of {{ $job }} has found a mismatch, or has a worker quarantined.
              `kubectl describe trainingjob` names the node, whose hardware needs a test.
{{- end }}
