paceline_layer(reduce
  USES commit
  TESTS_LINK hwy::hwy)
