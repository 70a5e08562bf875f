paceline_library(kernels SOURCES bf16.cc copy.cc mean.cc optimizer.cc PRIVATE hwy::hwy)
# It widens in place.
set_source_files_properties(bf16.cc PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)

# Unoptimized vector code is too slow even for tests.
target_compile_options(paceline_kernels PRIVATE $<$<NOT:$<CONFIG:Release>>:-O1>)
# This leaves AVX-512, AVX2 and the portable fallback.
target_compile_definitions(paceline_kernels PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")

paceline_test(kernels SOURCES kernels_test.cc LINK paceline_kernels hwy::hwy)
# Highway includes a kernel's file once for each instruction set.
set_target_properties(paceline_kernels PROPERTIES UNITY_BUILD OFF)

add_subdirectory(gpu)
