# libpaceline is loaded into users' processes, so it links nothing but the C++ library. The program
# has the same code built in, which keeps it a single file.
paceline_library(trainer
  SOURCES abi.cc channel.cc fingerprints.cc mapped.cc paceline.cc paceline_gpu.cc
          paceline_unsized.cc pending_weights.cc session.cc signal_relay.cc sources.cc spans.cc
          tables.cc wire.cc write_guard.cc gpu/gpu.cc gpu/gradients.cc gpu/library.cc
          gpu/pinned_weights.cc gpu/rows.cc gpu/saver.cc gpu/sketcher.cc gpu/staging.cc
  PRIVATE paceline_collective paceline_field_numbers paceline_fingerprint paceline_kernels
          paceline_sample_order Boost::headers)
set_target_properties(paceline_trainer PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_library(libpaceline SHARED $<TARGET_OBJECTS:paceline_trainer> $<TARGET_OBJECTS:paceline_kernels>
            kernel_choice.cc)
target_link_options(libpaceline PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(libpaceline PRIVATE paceline_collective paceline_fingerprint paceline_sample_order)
set_target_properties(libpaceline PROPERTIES OUTPUT_NAME paceline LINKER_LANGUAGE CXX)

paceline_test(trainer SOURCES pending_weights_test.cc wire_test.cc
              LINK paceline_trainer paceline_proto)
paceline_test(trainer_gpu SOURCES gpu/gpu_test.cc LINK paceline_trainer)
if(BUILD_TESTING)
  add_dependencies(trainer_gpu_test paceline_stand_in)
endif()

# e2e/test_abi.py compiles it itself, with several headers. This is for the linter.
add_library(every_struct OBJECT EXCLUDE_FROM_ALL testing/every_struct.c)
target_include_directories(every_struct PRIVATE .)

add_subdirectory(builtin)
add_subdirectory(device)
