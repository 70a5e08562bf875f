paceline_layer(checkpoint
  USES state
  PRIVATE absl::strings Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::xxhash
  TESTS_LINK paceline_testing)
