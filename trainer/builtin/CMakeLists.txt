# Only OpenBLAS's header is needed here: blas.cc loads the library at run time.
pkg_check_modules(openblas REQUIRED openblas)

paceline_library(builtin
  SOURCES blas.cc csv.cc csv_cells.cc csv_header.cc csv_ids.cc csv_quotes.cc csv_rows.cc
          data_file.cc data_sources.cc dataset.cc idx.cc layers.cc mlp.cc optimizer.cc
          recommender.cc synthetic.cc synthetic_tables.cc trainer.cc worker_rows.cc
  PUBLIC absl::status absl::statusor paceline_proto
  PRIVATE paceline_spec paceline_trainer absl::strings fmt::fmt PkgConfig::utf8proc
          PkgConfig::xxhash ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_include_directories(paceline_builtin SYSTEM PRIVATE ${openblas_INCLUDE_DIRS})
# GCC's -O2 alone leaves every loop of unknown length scalar. Vectorizing reorders no sum.
target_compile_options(paceline_builtin PRIVATE -ftree-vectorize)

paceline_test(builtin
  SOURCES csv_test.cc data_test.cc models_test.cc recommender_test.cc synthetic_test.cc
  LINK paceline_builtin absl::strings ZLIB::ZLIB)
