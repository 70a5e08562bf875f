add_subdirectory(audit)
add_subdirectory(spec)
add_subdirectory(timeline)
add_subdirectory(view)

# On its own, for libpaceline.
paceline_library(sample_order SOURCES model/sample_order.cc)
set_target_properties(paceline_sample_order PROPERTIES CXX_VISIBILITY_PRESET hidden)

paceline_library(core
  SOURCES
    coordinator/checkpoints.cc coordinator/collection.cc coordinator/coordinator.cc
    coordinator/generations.cc coordinator/lineup_picker.cc coordinator/lineups.cc
    coordinator/members.cc coordinator/stages.cc coordinator/status.cc
    coordinator/budgets.cc coordinator/chronicle.cc coordinator/observing.cc coordinator/progress.cc
    coordinator/stragglers.cc
    insight/chrome_trace.cc insight/logged.cc insight/meter.cc insight/tensorboard.cc
    insight/trace_sender.cc insight/tracer.cc
    planning/dealing.cc planning/fit.cc planning/forecast.cc planning/partitioner.cc
    model/agenda.cc model/carried.cc model/contents.cc model/declaration.cc model/layout.cc
    model/mode.cc model/placement.cc
    node/buffer.cc node/buffer_pool.cc node/dialer.cc node/download.cc node/loopback.cc
    node/membership.cc
    storage/checkpoint.cc storage/file_system.cc storage/import.cc storage/job_directory.cc
    storage/ledger.cc storage/ledger_reader.cc storage/safetensors.cc storage/sealed.cc
    tables/keyed_rows.cc tables/lookup.cc tables/row_store.cc tables/rows.cc tables/table.cc
    shard/image.cc shard/loader.cc shard/shard.cc shard/snapshotter.cc
    step/aggregator.cc step/backlog.cc step/buffers.cc step/dispatcher.cc step/follower.cc
    step/inbox.cc step/lead.cc step/lockstep_lead.cc step/narrowing.cc
    step/outbox.cc step/tally.cc step/verdict.cc
    server/intake.cc server/server.cc server/shard_service.cc
    modes/copy_client.cc modes/free_intake.cc modes/free_lead.cc modes/learner.cc
    modes/local_model.cc
    lineup/all_reduce.cc lineup/device_sum.cc lineup/keeper.cc lineup/replica.cc
    worker/exchange.cc worker/initializer.cc worker/program.cc worker/row_client.cc
    worker/shard_client.cc worker/stages.cc worker/steps.cc worker/stints.cc worker/trainer.cc
    worker/trainer_tasks.cc worker/task_watch.cc worker/worker.cc
  PUBLIC paceline_kernels paceline_proto paceline_sample_order paceline_spec
         absl::status absl::statusor fmt::fmt
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::strings Boost::headers
          nlohmann_json::nlohmann_json OpenSSL::Crypto
          PkgConfig::xxhash)

paceline_test(planning
  SOURCES planning/forecast_test.cc planning/partitioner_test.cc
  LINK paceline_core)

paceline_test(insight
  SOURCES coordinator/progress_test.cc insight/insight_test.cc
  LINK paceline_core)

paceline_test(lineup_picker SOURCES coordinator/lineup_picker_test.cc LINK paceline_core)

paceline_test(narrowing SOURCES step/narrowing_test.cc LINK paceline_core hwy::hwy)

paceline_library(memory_files SOURCES testing/memory_file_system.cc PUBLIC paceline_core)

paceline_test(storage
  SOURCES storage/checkpoint_test.cc storage/file_system_test.cc storage/job_directory_test.cc
          storage/ledger_test.cc storage/safetensors_test.cc
  LINK paceline_core paceline_memory_files)

paceline_test(core
  SOURCES model/agenda_test.cc model/model_test.cc shard/shard_test.cc step/buffers_test.cc
          step/dispatcher_test.cc tables/tables_test.cc
          worker/program_test.cc
  LINK paceline_core paceline_memory_files absl::flat_hash_set)
