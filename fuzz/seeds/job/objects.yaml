apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
---
apiVersion: v1
kind: List
items:
- apiVersion: paceline.dev/v1alpha1
  kind: TrainingJob
  metadata:
    name: ratings
    uid: 23007e2f-e651-4ba8-ba39-6ff9a0121f08
    annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
  spec:
    epochs: 1
    batchSize: 4
    workers: {memoryBudget: 1.5Gi}
    coordinator: {diskBudget: 129e6}
    model: {recommender: {embeddings: [{column: id}], target: rating}}
    data: {csv: {train: train.csv, readerVersion: 1}}
    optimizer: {sgd: {}}
  status: {state: Running}
