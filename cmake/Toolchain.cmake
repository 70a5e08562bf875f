set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# The presets compile several files at once, because most of a file's time goes into protobuf's
# headers. So names in unnamed namespaces must differ within a target.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10 CACHE STRING "Files compiled at once, or 0 for a whole target")
if(CMAKE_UNITY_BUILD)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

# A compiler that fuses a multiply and an add on its own rounds a vector loop and its tail
# differently, and then a result depends on where a shard ends.
set(host_options -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-missing-field-initializers)

set(PACELINE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
if(PACELINE_SANITIZE)
  list(APPEND host_options -fsanitize=${PACELINE_SANITIZE} -fno-sanitize-recover=all
       -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PACELINE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")

find_program(CCACHE ccache)
if(CCACHE)
  # So that clones share results, wherever they are, and so does pip, whose Python may set a locale.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=locale ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()
add_link_options(LINKER:--as-needed)
