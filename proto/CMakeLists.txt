set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB contracts CONFIGURE_DEPENDS *.proto)

# Generates <stem>.<kind>.{h,cc} and appends the source to the list named <sources>.
function(generate sources stem kind)
  set(out ${generated}/proto/${stem}.${kind})
  add_custom_command(
    OUTPUT ${out}.cc ${out}.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${stem}.proto
    DEPENDS ${contracts})
  set(${sources} ${${sources}} ${out}.cc PARENT_SCOPE)
endfunction()

foreach(contract ${contracts})
  cmake_path(GET contract STEM stem)
  generate(messages ${stem} pb --cpp_out=${generated})
endforeach()
paceline_library(proto SOURCES ${messages} PUBLIC protobuf::libprotobuf)
target_include_directories(paceline_proto SYSTEM PUBLIC ${generated})
target_compile_options(paceline_proto PRIVATE -w)

generate(stubs services grpc.pb --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
paceline_library(rpc SOURCES ${stubs} PUBLIC paceline_proto PkgConfig::grpc)
target_compile_options(paceline_rpc PRIVATE -w)
# Generated files reuse their private names.
set_target_properties(paceline_proto PROPERTIES UNITY_BUILD OFF)

# For libpaceline, which writes and reads its messages without the protobuf library.
set(numbered ${generated}/proto/model.pb.h ${generated}/proto/protocol.pb.h)
list(JOIN numbered "," inputs)
add_custom_command(
  OUTPUT ${generated}/proto/field_numbers.h
  COMMAND ${CMAKE_COMMAND} -DINPUTS=${inputs} -DOUTPUT=${generated}/proto/field_numbers.h
          -P ${CMAKE_CURRENT_SOURCE_DIR}/FieldNumbers.cmake
  DEPENDS ${numbered} FieldNumbers.cmake)
add_library(paceline_field_numbers INTERFACE ${generated}/proto/field_numbers.h)
target_include_directories(paceline_field_numbers SYSTEM INTERFACE ${generated})
add_dependencies(paceline_proto paceline_field_numbers)

# Most of a file's time goes into these.
if(PACELINE_PRECOMPILE)
  file(CONFIGURE OUTPUT precompiled.cc CONTENT "")
  paceline_library(precompiled SOURCES ${CMAKE_CURRENT_BINARY_DIR}/precompiled.cc
                   PUBLIC paceline_proto absl::statusor fmt::fmt)
  target_precompile_headers(paceline_precompiled PRIVATE
    <algorithm> <chrono> <deque> <functional> <optional> <span> <absl/status/statusor.h>
    <fmt/format.h> <proto/status.pb.h> <proto/storage.pb.h>)
endif()
