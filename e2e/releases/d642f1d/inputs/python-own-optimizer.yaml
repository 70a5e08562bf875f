apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: python-own-optimizer}
spec:
  microBatches: 2
  strategy: allreduce
  workers:
    command: [python, own_optimizer.py]
  checkpoint: {keep: 1}
