paceline_library(collective
  SOURCES blocks.cc collective.cc communicator.cc ready_buckets.cc schedule.cc script.cc tables.cc
          workspace.cc
  PUBLIC Threads::Threads)
set_target_properties(paceline_collective PROPERTIES CXX_VISIBILITY_PRESET hidden)

paceline_test(collective
  SOURCES collective_test.cc early_test.cc recovery_test.cc schedule_test.cc
          testing/example.cc testing/ranks.cc
  LINK paceline_collective paceline_kernels paceline_trainer ${CMAKE_DL_LIBS})
if(BUILD_TESTING)
  add_dependencies(collective_test paceline_stand_in)
endif()
