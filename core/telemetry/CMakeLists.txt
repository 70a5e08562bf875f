paceline_layer(telemetry
  USES checkpoint
  PRIVATE absl::strings Boost::headers)
