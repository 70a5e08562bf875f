apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: python-diloco}
spec:
  microBatches: 2
  mode: diloco
  diloco: {period: 3}
  workers:
    command: [python, own_optimizer.py]
  checkpoint: {keep: 1}
