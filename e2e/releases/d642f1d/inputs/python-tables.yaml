apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: python-tables}
spec:
  microBatches: 2
  parameterServers: {replicas: 2}
  workers:
    command: [python, embeddings.py]
  checkpoint: {keep: 1}
