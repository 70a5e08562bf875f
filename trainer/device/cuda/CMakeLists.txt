if(NOT PACELINE_CUDA)
  return()
endif()

# Without CUDA's runtime, so that tests can put a fake one under the same code.
add_library(paceline_cuda_code OBJECT
            cuda_device.cc infiniband.cc nccl_library.cc nccl_transport.cc runtime.cc)
target_include_directories(paceline_cuda_code PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(paceline_cuda_code SYSTEM
                           PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${PACELINE_NCCL_INCLUDE_DIR})
target_link_libraries(paceline_cuda_code PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(paceline_cuda_code PROPERTIES CXX_VISIBILITY_PRESET hidden)

# It is never unloaded, because a thread of its own may still be waiting for NCCL to abort.
add_library(paceline_cuda MODULE)
target_link_libraries(paceline_cuda PRIVATE paceline_cuda_code paceline_gpu_kernels_cuda)
target_link_options(paceline_cuda PRIVATE LINKER:-z,nodelete LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(paceline_cuda PROPERTIES LINKER_LANGUAGE CXX
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(libpaceline paceline_cuda)
if(SKBUILD)
  install(TARGETS paceline_cuda DESTINATION paceline)
endif()

if(NOT BUILD_TESTING)
  return()
endif()
add_subdirectory(fakes)

find_library(PACELINE_NCCL libnccl.so.2 HINTS ${PACELINE_NCCL_INCLUDE_DIR}/../lib)
find_file(PACELINE_STUB_DRIVER stubs/libcuda.so HINTS ${CUDAToolkit_LIBRARY_DIR})

paceline_test(cuda_on_fakes
  SOURCES cuda_device_test.cc infiniband_test.cc nccl_library_test.cc nccl_transport_test.cc
          rules_test.cc
  LINK paceline_cuda_code paceline_collective fake_runtime)
add_dependencies(cuda_on_fakes_test fake_nccl fake_torch)
target_compile_definitions(cuda_on_fakes_test PRIVATE
  FAKE_NCCL="$<TARGET_FILE:fake_nccl>" FAKE_TORCH="$<TARGET_FILE:fake_torch>"
  REAL_NCCL="$<$<BOOL:${PACELINE_NCCL}>:${PACELINE_NCCL}>")

paceline_test(cuda SOURCES library_test.cc LINK ${CMAKE_DL_LIBS})
target_include_directories(cuda_test PRIVATE ${PROJECT_SOURCE_DIR})
add_dependencies(cuda_test paceline old_driver)
target_compile_definitions(cuda_test PRIVATE
  OLD_DRIVER="$<TARGET_FILE:old_driver>"
  TOOLKIT="${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}"
  STUB_DRIVER="$<$<BOOL:${PACELINE_STUB_DRIVER}>:${PACELINE_STUB_DRIVER}>")
