paceline_layer(audit
  USES checkpoint
  PUBLIC Boost::headers
  PRIVATE nlohmann_json::nlohmann_json
  TESTS_LINK paceline_testing)
