paceline_layer(spec
  USES base
  PUBLIC paceline_proto
  PRIVATE absl::strings Boost::headers nlohmann_json::nlohmann_json yaml-cpp)
if(BUILD_TESTING)
  target_compile_definitions(spec_test PRIVATE PACELINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endif()
