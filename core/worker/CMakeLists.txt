paceline_layer(worker
  USES reduce
  PRIVATE PkgConfig::xxhash)
