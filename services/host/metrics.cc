#include "services/host/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <chrono>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "core/runtime/identity.h"
#include "core/telemetry/events.h"
#include "core/telemetry/progress.h"
#include "io/posix/memory.h"
#include "io/posix/usage.h"

namespace paceline {
namespace {

using prometheus::MetricType;

constexpr std::array kJobStates = {"Starting", "Running",   "Recovering", "Finishing",
                                   "Stopping", "Succeeded", "Failed",     "Stopped"};

class Exposition {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // Each begins a family, to which Add() then adds. One that stays empty is left out.
  Exposition& Gauge(const char* name, const char* help) {
    families_.push_back({name, help, MetricType::Gauge});
    return *this;
  }
  Exposition& Counter(const char* name, const char* help) {
    families_.push_back({name, help, MetricType::Counter});
    return *this;
  }
  prometheus::ClientMetric::Histogram& Histogram(const char* name, const char* help) {
    families_.push_back({name, help, MetricType::Histogram});
    return families_.back().metric.emplace_back().histogram;
  }

  void Add(auto value, Labels labels = {}) {
    prometheus::ClientMetric& sample = families_.back().metric.emplace_back();
    sample.label = std::move(labels);
    sample.gauge.value = sample.counter.value = static_cast<double>(value);
  }
  void AddIf(bool known, auto value) {
    if (known) Add(value);
  }
  void AddEach(const auto& values, const char* label, const auto& names) {
    for (int i = 0; i < values.size(); ++i) Add(values[i], {{label, std::string(names.at(i))}});
  }

  std::string Text() && {
    std::erase_if(families_, [](const auto& family) { return family.metric.empty(); });
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void AddProcess(const pb::Status& status, const pb::Readings& readings, Exposition& out) {
  out.Gauge("paceline_info", "Which process of which job this is.")
      .Add(1, {{"job_name", readings.job_name()},
               {"process", ProcessName(status.role(), status.index())},
               {"version", PACELINE_VERSION}});
  out.Gauge("paceline_step", "The last step that this process knows to be committed.")
      .Add(status.step());
  out.Counter("paceline_steps_total", "Steps that this process has seen committed.")
      .Add(readings.steps());
  out.Gauge("paceline_generation", "Starts from a checkpoint so far.").Add(status.generation());
  out.Gauge("paceline_ready", "Whether this process is playing its part.").Add(status.ready());
}

void AddResources(Network& network, Exposition& out) {
  const MemoryUse memory = TensorMemoryUse();
  out.Gauge("paceline_tensor_bytes", "Tensor memory that this process has allocated.")
      .Add(memory.bytes);
  out.Counter("paceline_tensor_allocations_total", "Allocations of tensor memory.")
      .Add(memory.allocations);
  out.Gauge("paceline_memory_limit_bytes", "The memory of its container or machine.")
      .Add(MemoryLimit());

  const Usage usage = OwnUsage();
  out.Gauge("process_resident_memory_bytes", "Resident memory.").Add(usage.resident_bytes);
  out.Counter("process_cpu_seconds_total", "User and system time.").Add(usage.cpu_seconds);
  out.Gauge("process_open_fds", "Open file descriptors.").Add(usage.descriptors);
  out.Gauge("process_start_time_seconds", "When it started, in Unix time.").Add(usage.start_time);

  out.Counter("paceline_link_bytes_total", "Bytes of messages and tensors.");
  for (size_t i = 0; i < kMediumNames.size(); ++i) {
    const Traffic& traffic = network.traffic(static_cast<Medium>(i));
    const std::string name(kMediumNames[i]);
    out.Add(traffic.sent.load(), {{"transport", name}, {"direction", "sent"}});
    out.Add(traffic.received.load(), {{"transport", name}, {"direction", "received"}});
  }
}

void AddMember(const pb::Readings& readings, Exposition& out) {
  out.Counter("paceline_phase_seconds_total", "Its time by phase; in a worker, its trainers' mean.")
      .AddEach(readings.phase_seconds(), "phase", kPhaseNames);
  out.Counter("paceline_micro_batches_repeated_total", "Micro-batches that it has dealt once more.")
      .AddEach(readings.repeats(), "cause", kRepeatNames);
  out.Gauge("paceline_table_rows", "The rows that it holds.");
  for (const pb::Readings::Table& table : readings.tables()) {
    out.Add(table.rows(), {{"table", table.name()}});
  }
}

void AddTrainers(const StatusBoard::Notice& notice, Exposition& out) {
  out.Counter("paceline_micro_batches_total", "Micro-batches computed, whether or not they count.")
      .Add(notice.readings.micro_batches());
  out.Gauge("paceline_micro_batch_seconds", "A trainer's recent mean time for a micro-batch.");
  for (const pb::Readings::Trainer& trainer : notice.readings.trainers()) {
    if (trainer.micro_batch_seconds() == 0) continue;
    out.Add(trainer.micro_batch_seconds(), {{"trainer", std::to_string(trainer.index())}});
  }
  out.Gauge("paceline_trainer_resident_memory_bytes", "A trainer's resident memory.");
  for (const pb::Pulse::Trainer& trainer : notice.pulse.trainers()) {
    out.Add(ResidentBytes(trainer.pid()), {{"trainer", std::to_string(trainer.index())}});
  }
}

void AddGpus(const std::vector<GpuMemory>& gpus, Exposition& out) {
  const auto add_each = [&](uint64_t GpuMemory::*bytes) {
    for (const GpuMemory& gpu : gpus) {
      out.Add(gpu.*bytes, {{"trainer", std::to_string(gpu.trainer)}, {"gpu", gpu.uuid}});
    }
  };
  out.Gauge("paceline_gpu_memory_used_bytes", "What all processes hold of a trainer's GPU.");
  add_each(&GpuMemory::used_bytes);
  out.Gauge("paceline_gpu_memory_total_bytes", "The memory that a trainer's GPU has.");
  add_each(&GpuMemory::total_bytes);
}

void AddTraining(const pb::Status& status, const pb::Readings::Job& job, Exposition& out) {
  out.Gauge("paceline_planned_steps", "The last step of the job, or of its loops so far.")
      .AddIf(status.steps() > 0, status.steps());
  out.Gauge("paceline_loss", "The last loss that was logged.").AddIf(job.has_loss(), job.loss());
  out.Gauge("paceline_logged", "The last mean of what else the trainers log.");
  for (const auto& [name, value] :
       std::map<std::string, double>(job.logged().begin(), job.logged().end())) {
    out.Add(value, {{"name", name}});
  }
  out.Gauge("paceline_learning_rate", "The first parameter group's, in the last step.")
      .AddIf(job.has_learning_rate(), job.learning_rate());
  out.Gauge("paceline_gradient_norm", "The last step's, before clipping.")
      .AddIf(job.has_gradient_norm(), job.gradient_norm());
  out.Gauge("paceline_staleness", "By how many steps the last push's weights were old.")
      .Add(status.staleness());
  out.Counter("paceline_samples_total", "Samples in committed steps.").Add(job.samples());
  out.Counter("paceline_nonfinite_losses_total", "Steps whose loss was not finite.")
      .Add(job.nonfinite_losses());
  out.Counter("paceline_steps_skipped_total", "Steps whose gradient was not finite, or weightless.")
      .Add(job.skipped_steps());
}

void AddSpeed(const pb::Status& status, const pb::Readings::Job& job, Exposition& out) {
  out.Gauge("paceline_last_step_timestamp_seconds", "The last commit, in Unix time.")
      .AddIf(job.has_time(), job.time());
  out.Gauge("paceline_goodput_ratio", "The share of its time that has taken the job further.")
      .AddIf(status.has_goodput(), status.goodput());
  out.Counter("paceline_productive_seconds_total", "Time that has taken the job further.")
      .Add(job.productive_seconds());
  auto& steps = out.Histogram("paceline_step_duration_seconds", "From one commit to the next.");
  steps.sample_sum = job.step_seconds();
  for (const uint64_t count : job.step_durations()) {
    const size_t i = steps.bucket.size();
    steps.bucket.push_back(
        {steps.sample_count += count, i < kStepDurationBounds.size()
                                          ? kStepDurationBounds.at(i)
                                          : std::numeric_limits<double>::infinity()});
  }
}

void AddHealth(const pb::Status& status, const pb::Readings::Job& job, Exposition& out) {
  out.Gauge("paceline_state", "1 for the job's state.");
  for (const char* state : kJobStates) out.Add(status.state() == state, {{"state", state}});
  out.Gauge("paceline_workers", "Connected workers.").Add(status.workers());
  out.Gauge("paceline_stalled", "Whether the job waits for something that its status names.")
      .Add(!status.waiting().empty());
  out.Gauge("paceline_stragglers", "Members that are slow, stuck or silent.")
      .Add(status.stragglers_size());
  out.Gauge("paceline_straggler", "1 for each of them.");
  for (const pb::Straggler& straggler : status.stragglers()) {
    out.Add(1, {{"process", straggler.process()}, {"cause", CauseWord(straggler.cause())}});
  }
  out.Counter("paceline_restarts_total", "Processes that have been replaced, in the job's life.");
  for (const pb::Readings::Restarts& restarts : job.restarts()) {
    out.Add(restarts.count(), {{"component", restarts.component()}, {"cause", restarts.cause()}});
  }
  out.Counter("paceline_steps_replayed_total", "Steps that rollbacks have undone.")
      .Add(job.replayed_steps());
  out.Counter("paceline_checked_micro_batches_total", "Micro-batches that were computed twice.")
      .Add(status.checked_micro_batches());
  out.Counter("paceline_mismatches_total", "Checks that found a difference, in the job's life.")
      .Add(status.mismatches());
  out.Gauge("paceline_quarantined_workers", "Workers that were found to miscompute.")
      .Add(status.quarantines_size());

  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  out.Gauge("paceline_checkpoint_step", "The newest checkpoint's step.")
      .AddIf(status.has_checkpoint_step(), status.checkpoint_step());
  out.Gauge("paceline_checkpoint_age_seconds", "How long ago the newest checkpoint was begun.")
      .AddIf(job.has_checkpoint_time(), now.count() - job.checkpoint_time());
  out.Gauge("paceline_checkpoint_duration_seconds", "How long the last one took to write.")
      .AddIf(job.has_checkpoint_seconds(), job.checkpoint_seconds());
}

}  // namespace

std::string Metrics(const StatusBoard::Notice& notice, Network& network,
                    const ReadGpuMemory& gpu_memory) {
  const pb::Status& status = notice.pulse.status();
  Exposition out;
  AddProcess(status, notice.readings, out);
  AddResources(network, out);
  AddMember(notice.readings, out);
  if (status.role() == pb::ROLE_WORKER) AddTrainers(notice, out);
  if (gpu_memory) AddGpus(gpu_memory(), out);
  if (notice.readings.has_job()) {
    AddTraining(status, notice.readings.job(), out);
    AddSpeed(status, notice.readings.job(), out);
    AddHealth(status, notice.readings.job(), out);
  }
  return std::move(out).Text();
}

}  // namespace paceline
