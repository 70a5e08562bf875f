paceline_layer(planning
  USES coordinator)
