paceline_layer(timeline
  USES checkpoint
  PRIVATE nlohmann_json::nlohmann_json)
