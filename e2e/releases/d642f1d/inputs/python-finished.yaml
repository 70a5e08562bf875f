apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: python-finished}
spec:
  microBatches: 2
  strategy: allreduce
  workers:
    command: [python, classifier.py]
  checkpoint: {keep: 1}
