apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: recommender}
spec:
  seed: 1
  epochs: 10
  batchSize: 4
  microBatches: 2
  parameterServers: {replicas: 2}
  model:
    recommender:
      embeddings: [{column: shop, width: 2}, {column: item, width: 2}]
      numeric: [price]
      target: rating
  data:
    csv: {train: ratings.csv, test: ratings.csv}
  optimizer:
    adagrad: {lr: 0.05}
  checkpoint: {keep: 1}
