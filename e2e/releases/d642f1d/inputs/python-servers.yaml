apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: python-servers}
spec:
  microBatches: 2
  parameterServers: {replicas: 2}
  workers:
    command: [python, classifier.py]
  checkpoint: {keep: 1}
