# Predicts ratings from MovieLens (GroupLens Research, University of Minnesota), or from any CSV or
# TSV file with these three columns. Give it your files:
#
#   paceline run -f examples/movielens.yaml \
#     --set spec.data.csv.train=train.csv.gz --set spec.data.csv.test=test.csv.gz
apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata:
  name: movielens
spec:
  seed: 1
  epochs: 3
  batchSize: 256
  microBatches: 4
  workers:
    replicas: 2
  parameterServers:   # they hold the embeddings, and the workers all-reduce the rest
    replicas: 2
  model:
    recommender:
      embeddings:
        - {column: userId, width: 16}
        - {column: movieId, width: 16}
      hidden: [64]
      target: rating
  data:
    csv: {train: movielens-train.csv.gz, test: movielens-test.csv.gz}
  optimizer:
    adagrad: {lr: 0.05}
