# On their own, for libpaceline.
paceline_library(sample_order SOURCES sample_order.cc)
paceline_library(fingerprint SOURCES fingerprint.cc)
set_target_properties(paceline_sample_order paceline_fingerprint PROPERTIES CXX_VISIBILITY_PRESET hidden)

paceline_layer(model
  EXCEPT fingerprint.cc sample_order.cc
  USES runtime spec
  PUBLIC paceline_fingerprint paceline_kernels paceline_sample_order
  PRIVATE absl::flat_hash_set absl::strings)
