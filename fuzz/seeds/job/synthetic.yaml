apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: seed, labels: {team: "a b"}}
spec:
  steps: 3
  batchSize: 8
  workers: &pool {replicas: 2, template: {spec: {containers: [{name: x, tty: true}]}}}
  parameterServers: {<<: *pool}
  model: {synthetic: {tensors: [{shape: [2, 3]}], gradient: fixed}}
  optimizer: {sgd: {lr: 1e-3, momentum: 0.9}, schedule: {warmupSteps: 1, cosine: {}}}
