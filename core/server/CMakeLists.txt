paceline_layer(server
  USES reduce)
