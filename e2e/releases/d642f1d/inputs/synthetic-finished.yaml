apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: synthetic-finished}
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
  optimizer:
    adam: {lr: 0.01}
    clipGradNorm: 5
    schedule: {warmupSteps: 4}
  checkpoint: {keep: 1}
