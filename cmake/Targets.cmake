# With PACELINE_PRECOMPILE, has the target use the headers that proto/CMakeLists.txt compiles once.
# libpaceline and the kernels include none of those.
function(paceline_use_precompiled target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(PACELINE_PRECOMPILE AND NOT folder MATCHES "^(proto|kernels|trainer$|trainer/device|io/http)")
    target_precompile_headers(${target} REUSE_FROM paceline_precompiled)
    target_compile_options(${target} PRIVATE -fPIC)
    target_link_libraries(${target} PRIVATE paceline_precompiled)
  endif()
endfunction()

# paceline_library(<name> SOURCES <file>... [PUBLIC <target>...] [PRIVATE <target>...])
# Makes the static library paceline_<name>. Headers are included by their path from the root.
function(paceline_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(paceline_${name} STATIC ${arg_SOURCES})
  target_include_directories(paceline_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(paceline_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(NOT name STREQUAL "sample_order")
    paceline_use_precompiled(paceline_${name})
  endif()
endfunction()

# paceline_test(<name> SOURCES <file>... LINK <target>...)
# Makes the GoogleTest program <name>_test, whose tests carry the CTest label <name>.
function(paceline_test name)
  if(NOT BUILD_TESTING)
    return()
  endif()
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINK} GTest::gmock_main)
  paceline_use_precompiled(${name}_test)
  # Optimizing assertions costs more time in the compiler than it saves in the run.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  if(PACELINE_SANITIZE)
    # A library that it loads needs the sanitizers, which are linked into the program.
    set_target_properties(${name}_test PROPERTIES ENABLE_EXPORTS ON)
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS ${name} TIMEOUT 300)
endfunction()

# paceline_layer(<name> [EXCEPT <file>...] [USES <layer>...] [PUBLIC <target>...]
#                [PRIVATE <target>...] [TESTS_LINK <target>...])
# Makes a folder of core/ or tools/ the library paceline_<name>, and its tests <name>_test. The build
# fails if a file includes a layer that is not among those that it uses, directly or not. A layer
# can use only earlier ones, so there is no circle.
function(paceline_layer name)
  cmake_parse_arguments(arg "" "" "EXCEPT;USES;PUBLIC;PRIVATE;TESTS_LINK" ${ARGN})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc *.h)
  set(tests ${files})
  list(FILTER tests INCLUDE REGEX "_test\\.cc$")
  list(REMOVE_ITEM files ${tests} test_support.h ${arg_EXCEPT})

  set(allowed ${name})
  foreach(layer ${arg_USES})
    get_target_property(below paceline_${layer} PACELINE_LAYERS)
    list(APPEND allowed ${below})
    list(APPEND arg_PUBLIC paceline_${layer})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set(check ${PROJECT_SOURCE_DIR}/cmake/CheckLayer.cmake)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/includes-checked)
  add_custom_command(
    OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} "-DALLOWED=${allowed}" "-DFILES=${files}" -DSTAMP=${stamp} -P ${check}
    DEPENDS ${files} ${check}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  add_custom_target(${name}_includes DEPENDS ${stamp})

  paceline_library(${name} SOURCES ${files} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  add_dependencies(paceline_${name} ${name}_includes)
  set_target_properties(paceline_${name} PROPERTIES PACELINE_LAYERS "${allowed}" LINKER_LANGUAGE CXX)
  if(tests)
    paceline_test(${name} SOURCES ${tests} LINK paceline_${name} ${arg_TESTS_LINK})
  endif()
endfunction()
