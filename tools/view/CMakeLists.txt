paceline_layer(view
  USES checkpoint
  PRIVATE nlohmann_json::nlohmann_json
  TESTS_LINK paceline_testing nlohmann_json::nlohmann_json)
