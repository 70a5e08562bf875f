paceline_library(sim
  SOURCES census.cc cluster.cc disk.cc disk_checker.cc async_checker.cc job.cc job_draw.cc
          group_checker.cc miscomputation.cc nemesis.cc network.cc plain_model.cc process.cc
          reference.cc rig.cc
          rollback_checker.cc script.cc shared_disk.cc simulation.cc step_checker.cc tables.cc task_queue.cc
          trainer.cc trainer_optimizer.cc
          trainer_devices.cc trainer_process.cc trainer_program.cc trainer_rows.cc
          trainer_tasks.cc trials.cc world.cc
  PRIVATE paceline_planning paceline_server paceline_worker paceline_testing OpenSSL::Crypto PkgConfig::xxhash)

add_executable(paceline-sim main.cc)
target_link_libraries(paceline-sim PRIVATE paceline_sim CLI11::CLI11 fmt::fmt Threads::Threads)

paceline_test(sim SOURCES scenario_test.cc sim_test.cc LINK paceline_sim paceline_worker)
if(BUILD_TESTING)
  if(NOT CMAKE_BUILD_TYPE STREQUAL "Release")
    set(seeds 40)
  else()
    set(seeds 1000)
  endif()
  add_test(NAME SimulationTest.NoSeedBreaksAnInvariant COMMAND paceline-sim --seeds ${seeds})
  set_tests_properties(SimulationTest.NoSeedBreaksAnInvariant PROPERTIES LABELS sim TIMEOUT 300)
endif()
