paceline_layer(membership
  USES telemetry)
