paceline_library(sim
  SOURCES census.cc cluster.cc disk.cc disk_checker.cc free_checker.cc job.cc job_draw.cc
          lineup_checker.cc nemesis.cc network.cc plain_model.cc process.cc reference.cc rig.cc
          script.cc simulation.cc step_checker.cc tables.cc trainer.cc trainer_chores.cc
          trainer_devices.cc trainer_process.cc trainer_program.cc trainer_rows.cc
          trainer_tasks.cc world.cc
  PRIVATE paceline_core paceline_memory_files OpenSSL::Crypto PkgConfig::xxhash)

add_executable(paceline-sim main.cc)
target_link_libraries(paceline-sim PRIVATE paceline_sim CLI11::CLI11 fmt::fmt Threads::Threads)

paceline_test(sim SOURCES sim_test.cc LINK paceline_sim)
if(BUILD_TESTING)
  if(PACELINE_SANITIZE)
    set(seeds 40)
  else()
    set(seeds 1000)
  endif()
  add_test(NAME SimulationTest.NoSeedBreaksAnInvariant COMMAND paceline-sim --seeds ${seeds})
  set_tests_properties(SimulationTest.NoSeedBreaksAnInvariant PROPERTIES LABELS sim TIMEOUT 300)
endif()
