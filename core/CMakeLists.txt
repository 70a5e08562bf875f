add_subdirectory(spec)

# On its own, for libpaceline.
paceline_library(sample_order SOURCES model/sample_order.cc)
set_target_properties(paceline_sample_order PROPERTIES CXX_VISIBILITY_PRESET hidden)

paceline_library(core
  SOURCES
    coordinator/checkpoints.cc coordinator/collection.cc coordinator/coordinator.cc
    coordinator/generations.cc coordinator/members.cc coordinator/stages.cc coordinator/status.cc
    model/agenda.cc model/carried.cc model/declaration.cc model/layout.cc
    node/buffer.cc node/dialer.cc node/download.cc node/membership.cc
    server/backlog.cc server/buffers.cc server/dispatcher.cc server/lead.cc server/server.cc
    server/shard.cc server/shard_service.cc server/snapshotter.cc
    storage/checkpoint.cc storage/file_system.cc storage/import.cc storage/job_directory.cc
    storage/ledger.cc storage/safetensors.cc storage/sealed.cc
    worker/program.cc worker/shard_client.cc worker/stages.cc worker/trainer.cc worker/worker.cc
  PUBLIC paceline_kernels paceline_proto paceline_sample_order paceline_spec
         absl::status absl::statusor fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::xxhash)

paceline_library(memory_files SOURCES testing/memory_file_system.cc PUBLIC paceline_core)

paceline_test(core
  SOURCES model/agenda_test.cc model/model_test.cc server/buffers_test.cc server/dispatcher_test.cc
          server/shard_test.cc storage/storage_test.cc worker/program_test.cc
  LINK paceline_core paceline_memory_files)
