# Decides whether to build for GPUs, and leaves PACELINE_CUDA true or false. If it is true, there are
# the CUDA language, CUDA::cudart_static and PACELINE_NCCL_INCLUDE_DIR. NCCL itself is never linked.
#
# The toolkit is the one in CUDAToolkit_ROOT, or of the nvcc on the PATH, or in /usr/local/cuda.
set(PACELINE_CUDA AUTO CACHE STRING "Build for GPUs: ON, OFF, or AUTO for wherever that can be done")
set_property(CACHE PACELINE_CUDA PROPERTY STRINGS AUTO ON OFF)
if(PACELINE_CUDA STREQUAL "AUTO" AND NOT "$ENV{PACELINE_CUDA}" STREQUAL "")
  set(PACELINE_CUDA $ENV{PACELINE_CUDA})
endif()
if(NOT PACELINE_CUDA)
  return()
endif()

macro(do_without_cuda reason)
  if(NOT PACELINE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "Cannot build for GPUs: ${reason}. Set CUDAToolkit_ROOT to a toolkit with "
                        "nccl.h, such as the one that scripts/cuda-toolkit prints, or configure "
                        "with -DPACELINE_CUDA=OFF.")
  endif()
  message(STATUS "Building for CPUs only: ${reason}")
  set(PACELINE_CUDA OFF)
  return()
endmacro()

# In a project that requires 3.25, CMake 3.25.1 fails on a toolkit without nvToolsExt, as CUDA 13 is.
set(required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit 12 QUIET)
set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_cmake})
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  do_without_cuda("there is no CUDA toolkit of version 12 or later")
endif()

find_path(PACELINE_NCCL_INCLUDE_DIR nccl.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_BIN_DIR}/../include)
if(NOT PACELINE_NCCL_INCLUDE_DIR)
  do_without_cuda("nccl.h was not found")
endif()

# Each nvcc refuses host compilers that are newer than it knows, which must not stop a CPU build.
if(NOT CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -E -x cu /dev/null
                  RESULT_VARIABLE nvcc_failed ERROR_VARIABLE nvcc_error OUTPUT_QUIET)
  if(nvcc_failed)
    do_without_cuda("${CUDAToolkit_NVCC_EXECUTABLE} does not work here: ${nvcc_error}")
  endif()
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
endif()

# Machine code for Ampere and Hopper, and PTX from which the driver compiles for later devices.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # Only a target that asks for CUDA::cudart_static gets it.
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
set(PACELINE_CUDA ON)

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Which is the first to know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
# The kernels use std::array and std::min, need IEEE arithmetic, and must fit in registers.
string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr --fmad=false --ftz=false"
       " -Xptxas=--warn-on-local-memory-usage,--warn-on-spills")
