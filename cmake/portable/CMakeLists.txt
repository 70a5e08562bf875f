# A project of its own, which scripts/portable-libraries builds: what the portable program needs and
# Debian has only as a shared library for its own glibc. DEBIAN_SOURCES holds its source packages, so
# the code is the same as that of the libraries which the tests run with.
cmake_minimum_required(VERSION 3.25)
project(portable_libraries LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${DESTINATION}/lib)
add_compile_options(-O2 -DNDEBUG -w -fstack-protector-strong -D_FORTIFY_SOURCE=2 -ffunction-sections)
find_program(CCACHE ccache REQUIRED)
set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})

# archive(<name> <folder> <pattern>...) makes lib<name>.a from those files of that folder.
function(archive name folder)
  list(TRANSFORM ARGN PREPEND ${DEBIAN_SOURCES}/${folder}/)
  file(GLOB files ${ARGN})
  add_library(${name} STATIC ${files})
  target_include_directories(${name} PRIVATE ${DEBIAN_SOURCES}/${folder})
endfunction()

archive(fmt fmtlib src/format.cc src/os.cc)

archive(hwy highway hwy/aligned_allocator.cc hwy/per_target.cc hwy/print.cc hwy/targets.cc)

archive(prometheus-cpp-core prometheus-cpp/core/src *.cc detail/*.cc)
set_target_properties(prometheus-cpp-core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

archive(spdlog spdlog/src *.cpp)
target_compile_definitions(spdlog PRIVATE SPDLOG_COMPILED_LIB SPDLOG_FMT_EXTERNAL)
set_target_properties(spdlog PROPERTIES UNITY_BUILD ON)

# Only its HTTP client.
archive(cpprest cpprest/Release/src
        http/client/http_client.cpp http/client/http_client_asio.cpp http/client/http_client_msg.cpp
        http/common/*.cpp http/oauth/*.cpp json/*.cpp pplx/pplx.cpp pplx/pplxlinux.cpp
        pplx/threadpool.cpp uri/*.cpp utilities/*.cpp)
target_include_directories(cpprest PRIVATE ${DEBIAN_SOURCES}/cpprest/Release/src/pch)
target_compile_definitions(cpprest PRIVATE BOOST_BIND_GLOBAL_PLACEHOLDERS CPPREST_EXCLUDE_BROTLI
                           CPPREST_EXCLUDE_WEBSOCKETS)
set_target_properties(cpprest PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Debian's static libcurl needs Kerberos and LDAP. This one has only HTTP and HTTPS, and leaves it to
# OpenSSL to find the certificate authorities (see authorities.c).
foreach(option HTTP_ONLY CURL_USE_OPENSSL CURL_CA_FALLBACK CURL_DISABLE_NTLM)
  set(${option} ON CACHE BOOL "")
endforeach()
foreach(option BUILD_CURL_EXE BUILD_SHARED_LIBS BUILD_TESTING CURL_ENABLE_EXPORT_TARGET
        CURL_USE_LIBPSL CURL_USE_LIBSSH2 ENABLE_MANUAL PICKY_COMPILER USE_LIBIDN2)
  set(${option} OFF CACHE BOOL "")
endforeach()
set(CURL_CA_BUNDLE none CACHE STRING "")
set(CURL_CA_PATH none CACHE STRING "")
add_subdirectory(${DEBIAN_SOURCES}/curl curl)

# The built-in models' bits depend on OpenBLAS's machine code, so this is Debian's own, linked again.
# It has only what trainer/builtin/blas.cc looks up, which leaves LAPACK and Fortran's runtime out.
include(OldGlibc.cmake)
old_glibc_options(old_glibc_options ${DESTINATION})
file(CONFIGURE OUTPUT openblas.c CONTENT "")
find_library(OPENBLAS libopenblas.a PATH_SUFFIXES openblas-pthread REQUIRED)
add_library(openblas SHARED ${PROJECT_BINARY_DIR}/openblas.c)
target_link_libraries(openblas PRIVATE ${OPENBLAS} m pthread)
# mold would place its code, which is aligned beyond a page, in a way that an old glibc refuses.
target_link_options(openblas PRIVATE ${old_glibc_options} -fuse-ld=bfd -s
                    LINKER:-u,cblas_sgemm,-u,openblas_set_num_threads)
set_target_properties(openblas PROPERTIES SUFFIX .so.0 LIBRARY_OUTPUT_DIRECTORY ${DESTINATION}/bundled/lib)
