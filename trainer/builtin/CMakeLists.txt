# Only OpenBLAS's header is needed here: blas.cc loads the library at run time.
pkg_check_modules(openblas REQUIRED openblas)

paceline_library(builtin
  SOURCES blas.cc dataset.cc idx.cc mlp.cc optimizer.cc synthetic.cc trainer.cc
  PUBLIC absl::status absl::statusor paceline_proto
  PRIVATE paceline_trainer fmt::fmt ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_include_directories(paceline_builtin SYSTEM PRIVATE ${openblas_INCLUDE_DIRS})
# GCC's -O2 alone leaves every loop of unknown length scalar. Vectorizing reorders no sum.
target_compile_options(paceline_builtin PRIVATE -ftree-vectorize)

paceline_test(builtin SOURCES data_test.cc models_test.cc LINK paceline_builtin ZLIB::ZLIB)
