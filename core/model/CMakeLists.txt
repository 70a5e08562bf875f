# On its own, for libpaceline.
paceline_library(sample_order SOURCES sample_order.cc)
set_target_properties(paceline_sample_order PROPERTIES CXX_VISIBILITY_PRESET hidden)

paceline_layer(model
  EXCEPT sample_order.cc
  USES runtime spec
  PUBLIC paceline_kernels paceline_sample_order
  PRIVATE absl::flat_hash_set absl::strings)
