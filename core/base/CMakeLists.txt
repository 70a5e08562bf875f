paceline_layer(base
  PUBLIC absl::status absl::statusor Boost::headers fmt::fmt)
