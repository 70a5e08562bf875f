# paceline_library(<name> SOURCES <file>... [PUBLIC <target>...] [PRIVATE <target>...])
# Makes the static library paceline_<name>. Headers are included by their path from the root.
function(paceline_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(paceline_${name} STATIC ${arg_SOURCES})
  target_include_directories(paceline_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(paceline_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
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
  # Optimizing assertions costs more time in the compiler than it saves in the run.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  if(PACELINE_SANITIZE)
    # A library that it loads needs the sanitizers, which are linked into the program.
    set_target_properties(${name}_test PROPERTIES ENABLE_EXPORTS ON)
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS ${name} TIMEOUT 300)
endfunction()
