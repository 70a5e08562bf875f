paceline_layer(state
  USES model
  PUBLIC absl::flat_hash_map absl::flat_hash_set)
