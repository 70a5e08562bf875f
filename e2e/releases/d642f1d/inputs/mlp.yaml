apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: mlp}
spec:
  seed: 1
  epochs: 10
  batchSize: 4
  microBatches: 2
  parameterServers: {replicas: 1}
  model:
    mlp: {hidden: [6]}
  data:
    idx: {directory: images}
  optimizer:
    sgd: {lr: 0.02, momentum: 0.5}
    schedule: {cosine: {}}
  checkpoint: {keep: 1}
