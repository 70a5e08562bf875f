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
