#include "trainer/paceline.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/model/first_row.h"
#include "core/model/sample_order.h"
#include "kernels/copy.h"
#include "kernels/optimizer.h"
#include "trainer/abi.h"
#include "trainer/guard.h"
#include "trainer/session.h"
#include "trainer/write_guard.h"

namespace paceline::trainer {
namespace {

void LookAhead(const paceline_job& job, const paceline_stage& stage, Step step,
               MicroBatch micro_batch, paceline_preview& preview) {
  const Loop loop{stage.step,  stage.data_size,    stage.batch_size,    stage.epoch,
                  stage.batch, stage.shuffle != 0, stage.drop_last != 0};
  Require(loop.batch_size > 0 && loop.BatchesAnEpoch() > 0, "the loop has no batch");
  Require(step > loop.step && micro_batch < job.micro_batches, "the loop has no such micro-batch");
  const SampleOrder order(loop, job.seed, job.micro_batches);
  const Range positions = order.Positions(step, micro_batch);
  preview.seed = TaskSeed(job.seed, step, micro_batch);
  preview.epoch = order.Epoch(step);
  preview.sample_count = positions.size();
  std::ranges::copy(order.Samples(step, micro_batch), preview.samples);
  for (uint64_t i = 0; i < positions.size(); ++i) {
    preview.sample_seeds[i] = order.SampleSeed(step, positions.begin + i);
  }
}

kernels::Hyperparameters ForKernel(const paceline_optimizer& group) {
  Require(group.algorithm < PACELINE_OWN, "there is no kernel for that optimizer");
  return {.algorithm = static_cast<kernels::Algorithm>(group.algorithm),
          .lr = group.lr,
          .weight_decay = group.weight_decay,
          .momentum = group.momentum,
          .dampening = group.dampening,
          .beta1 = group.beta1,
          .beta2 = group.beta2,
          .eps = group.eps,
          .alpha = group.alpha,
          .lr_decay = group.lr_decay,
          .initial_accumulator_value = group.initial_accumulator_value,
          .nesterov = group.nesterov != 0,
          .amsgrad = group.amsgrad != 0,
          .centered = group.centered != 0,
          .maximize = group.maximize != 0};
}

}  // namespace
}  // namespace paceline::trainer

using paceline::trainer::Abi;
using paceline::trainer::Guarded;

const char* paceline_error() { return paceline::trainer::last_error.c_str(); }

int paceline_connect_sized(paceline_trainer** trainer, const paceline_sizes* sizes) {
  return Guarded([&] { *trainer = new paceline_trainer(sizes); });
}

const paceline_job* paceline_get_job(const paceline_trainer* trainer) {
  return reinterpret_cast<const paceline_job*>(trainer->job.data());
}

int paceline_add_source(paceline_trainer* trainer, const char* name, const char* path,
                        uint8_t fixed) {
  return Guarded([&] { trainer->session.AddSource(name, path, fixed != 0); });
}

int paceline_declare(paceline_trainer* trainer, const paceline_declaration* declaration,
                     uint64_t* offsets) {
  return Guarded([&] {
    paceline_declaration copy = trainer->abi.Read(declaration);
    const std::vector tensors = trainer->abi.ReadArray(copy.tensors, copy.tensor_count);
    const std::vector groups = trainer->abi.ReadArray(copy.groups, copy.group_count);
    copy.tensors = tensors.data();
    copy.groups = groups.data();
    trainer->session.Declare(copy, offsets);
  });
}

int paceline_begin(paceline_trainer* trainer, const paceline_stage* stage) {
  return Guarded([&] { trainer->session.Begin(trainer->abi.Read(stage)); });
}

int paceline_next(paceline_trainer* trainer, paceline_task* task) {
  return Guarded([&] { trainer->abi.Write(trainer->session.Next(), task); });
}

int paceline_loaded(paceline_trainer* trainer) {
  return Guarded([&] { trainer->session.Loaded(); });
}

int paceline_loaded_next(paceline_trainer* trainer, uint64_t nanoseconds) {
  return Guarded([&] { trainer->session.LoadedNext(std::chrono::nanoseconds(nanoseconds)); });
}

int paceline_rescaling(paceline_trainer* trainer) {
  return Guarded([&] { trainer->session.Rescaling(); });
}

int paceline_gather(paceline_trainer* trainer, const paceline_ids* ids, float* rows) {
  return Guarded([&] { trainer->session.tables().Gather(trainer->abi.Read(ids), rows); });
}

int paceline_prefetch(paceline_trainer* trainer, const paceline_ids* lists, uint32_t list_count) {
  return Guarded(
      [&] { trainer->session.tables().Prefetch(trainer->abi.ReadArray(lists, list_count)); });
}

int paceline_scatter(paceline_trainer* trainer, const paceline_ids* ids, const float* gradients) {
  return Guarded(
      [&] { trainer->session.learning_tables().Scatter(trainer->abi.Read(ids), gradients); });
}

int paceline_offer(paceline_trainer* trainer, uint64_t begin, uint64_t end) {
  return Guarded([&] { trainer->session.Offer(begin, end); });
}

int paceline_await_weights(paceline_trainer* trainer) {
  return Guarded([&] { trainer->session.AwaitWeights(); });
}

int paceline_weigh(paceline_trainer* trainer, double weight) {
  return Guarded([&] { trainer->session.Weigh(weight); });
}

int paceline_log(paceline_trainer* trainer, const char* name, double value) {
  return Guarded([&] { trainer->session.Log(name, value); });
}

int paceline_trace(paceline_trainer* trainer, const paceline_span* spans, uint64_t span_count) {
  return Guarded([&] {
    if (!trainer->session.IsTraced()) return;
    std::vector copies = trainer->abi.ReadArray(spans, span_count);
    std::vector<std::vector<paceline_detail>> details(span_count);
    for (uint64_t i = 0; i < span_count; ++i) {
      details[i] = trainer->abi.ReadArray(copies[i].details, copies[i].detail_count);
      copies[i].details = details[i].data();
    }
    trainer->session.Trace(copies);
  });
}

int paceline_update(paceline_trainer* trainer, const paceline_optimizer* groups,
                    const uint8_t* stepped, float scale, float limit) {
  return Guarded([&] {
    const size_t count = groups != nullptr ? trainer->session.group_count() : 0;
    trainer->session.Update(trainer->abi.ReadArray(groups, count), stepped, scale, limit);
  });
}

int paceline_share(paceline_trainer* trainer, uint64_t topic, const char* data, uint64_t bytes,
                   const char** found, uint64_t* found_bytes) {
  return Guarded([&] {
    const std::string_view news = trainer->session.Share(topic, {data, bytes});
    *found = news.data();
    *found_bytes = news.size();
  });
}

int paceline_read_state(paceline_trainer* trainer, uint32_t array, float* out, uint64_t* updates) {
  return Guarded([&] { trainer->session.ReadState(array, out, updates); });
}

int paceline_amend(paceline_trainer* trainer, uint64_t bytes) {
  return Guarded([&] { trainer->session.Amend(bytes); });
}

int paceline_forget_writes(paceline_trainer* trainer) {
  return Guarded([&] { trainer->session.ForgetWrites(); });
}

int paceline_read_gradient(paceline_trainer* trainer, uint64_t step, const float** mean) {
  return Guarded([&] { *mean = trainer->session.ReadGradient(step); });
}

const uint8_t* paceline_foreign(const paceline_trainer* trainer) {
  return trainer->session.foreign();
}

int paceline_deposit(paceline_trainer* trainer, uint64_t bytes) {
  return Guarded([&] { trainer->session.Deposit(bytes); });
}

int paceline_on_wanted(paceline_trainer* trainer, int (*deposit)(void*, const uint8_t*),
                       void* context) {
  return Guarded([&] {
    trainer->session.OnStatesWanted([=](const uint8_t* wanted) {
      paceline::trainer::Require(deposit(context, wanted) == 0, "a deposit has failed");
    });
  });
}

int paceline_read_own_states(paceline_trainer* trainer, const uint8_t* wanted, const char** records,
                             uint64_t* bytes) {
  return Guarded([&] {
    const std::string_view found = trainer->session.ReadOwnStates(wanted);
    *records = found.data();
    *bytes = found.size();
  });
}

int paceline_set_final_weights(paceline_trainer* trainer, const float* weights) {
  return Guarded([&] { trainer->session.SetFinalWeights(weights); });
}

int paceline_copy_on_write(paceline_trainer* trainer, const float* array, float** copy) {
  return Guarded([&] { *copy = trainer->session.CopyOnWrite(array); });
}

int paceline_reserve(paceline_trainer* trainer, uint64_t bytes, char** room) {
  return Guarded([&] { *room = trainer->session.Reserve(bytes); });
}

int paceline_complete(paceline_trainer* trainer, const paceline_outcome* outcome) {
  return Guarded([&] {
    if (outcome == nullptr) return trainer->session.Complete(nullptr);
    paceline_outcome copy = trainer->abi.Read(outcome);
    std::vector<paceline_optimizer> groups;
    if (copy.groups != nullptr) {
      groups = trainer->abi.ReadArray(copy.groups, trainer->session.group_count());
      copy.groups = groups.data();
    }
    trainer->session.Complete(&copy);
  });
}

int64_t paceline_find_write(const paceline_trainer* /*trainer*/) {
  const std::optional<size_t> byte = paceline::trainer::FirstWrite();
  return byte ? static_cast<int64_t>(*byte / sizeof(float)) : -1;
}

int paceline_warn(paceline_trainer* trainer, const char* message) {
  return Guarded([&] { trainer->session.Warn(message != nullptr ? message : ""); });
}

int paceline_fail(paceline_trainer* trainer, const char* message) {
  return Guarded([&] { trainer->session.Fail(message != nullptr ? message : "it failed"); });
}

void paceline_close(paceline_trainer* trainer) { delete trainer; }

int paceline_look_ahead_sized(const paceline_job* job, const paceline_stage* loop, uint64_t step,
                              uint32_t micro_batch, paceline_preview* preview,
                              const paceline_sizes* sizes) {
  return Guarded([&] {
    const Abi abi(sizes);
    paceline_preview copy = abi.Read(preview);
    paceline::trainer::LookAhead(abi.Read(job), abi.Read(loop), paceline::Step{step},
                                 paceline::MicroBatch{micro_batch}, copy);
    abi.Write(copy, preview);
  });
}

int paceline_optimize_sized(const paceline_optimizer* optimizer, uint64_t update, uint64_t count,
                            const float* gradient, float* weights, float* const* state,
                            const paceline_sizes* sizes) {
  namespace kernels = paceline::kernels;
  return Guarded([&] {
    const kernels::Hyperparameters group = paceline::trainer::ForKernel(Abi(sizes).Read(optimizer));
    kernels::Parameters parameters{.weights = weights, .count = count};
    std::copy_n(state, kernels::StateArrays(group), parameters.state.begin());
    const kernels::Term mean{.gradient = gradient};
    kernels::Update(group, static_cast<int64_t>(update), {.terms = {&mean, 1}}, {}, parameters);
  });
}

int paceline_stream(const float* from, uint64_t count, float* to) {
  paceline::kernels::Stream(from, count, to);
  return 0;
}

int paceline_first_rows_sized(uint64_t seed, const paceline_tensor* table, const int64_t* ids,
                              uint64_t count, float* rows, const paceline_sizes* sizes) {
  return Guarded([&] {
    const paceline_tensor copy = Abi(sizes).Read(table);
    paceline::trainer::Require(copy.name != nullptr && copy.rank == 2, "that is not a table");
    const paceline::FirstRows first_rows(seed, copy.name, copy.deviation);
    const uint64_t width = copy.shape[1];
    for (uint64_t i = 0; i < count; ++i) first_rows.Fill(ids[i], {rows + i * width, width});
  });
}
