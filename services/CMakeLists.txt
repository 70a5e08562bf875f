add_subdirectory(page)

paceline_library(services
  SOURCES
    coordinator/api.cc coordinator/service.cc
    host/heartbeat.cc host/host.cc host/metrics.cc host/process_service.cc host/routes.cc
    host/status_board.cc host/watchdog.cc
    ps/service.cc
    worker/child_trainers.cc worker/costs.cc worker/gpus.cc worker/nvml.cc worker/rehearsal.cc
    worker/service.cc worker/visible_gpus.cc
  PUBLIC paceline_io paceline_page paceline_planning paceline_s3 paceline_server paceline_worker
  PRIVATE paceline_rpc absl::strings PkgConfig::prometheus ${CMAKE_DL_LIBS})
target_compile_definitions(paceline_services PRIVATE PACELINE_VERSION="${PROJECT_VERSION}")

paceline_test(services SOURCES host/status_board_test.cc LINK paceline_services)

# The tests compile it themselves, as libnvidia-ml.so.1. This is for the linter.
add_library(fake_nvml OBJECT EXCLUDE_FROM_ALL worker/fake_nvml.c)
