paceline_layer(worker
  USES reduce)
