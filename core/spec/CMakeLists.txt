paceline_library(spec
  SOURCES available.cc bind.cc job_rules.cc job_spec.cc json.cc override.cc problems.cc resume.cc
          scalar.cc schema.cc suggest.cc text.cc value.cc yaml.cc
  PUBLIC paceline_proto absl::status absl::statusor
  PRIVATE absl::strings fmt::fmt yaml-cpp)
