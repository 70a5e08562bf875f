paceline_layer(runtime
  USES base
  PUBLIC paceline_proto)
