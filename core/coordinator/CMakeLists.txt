paceline_layer(coordinator
  USES commit)
