apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: synthetic-allreduce}
spec:
  seed: 1
  steps: 24
  batchSize: 10
  microBatches: 3
  strategy: allreduce
  model:
    synthetic:
      tensors: [{shape: [10, 7]}, {shape: [33]}]
      computeMilliseconds: 20
      tables:
        - {rows: 30, width: 3, ids: 8}
        - {rows: 40, width: 2, ids: 6, keyed: true, admitAfter: 2, evictAfter: 6}
  optimizer:
    adam: {lr: 0.01}
    clipGradNorm: 5
    schedule: {warmupSteps: 4}
  checkpoint: {keep: 1}
