#include "sim/step_checker.h"

#include <algorithm>
#include <cmath>

#include "core/model/placement.h"
#include "proto/status.pb.h"

namespace paceline::sim {
namespace {

// Enough for a few heartbeats to go missing, and for the news to be delayed.
constexpr Duration kLongestUnexplainedStall = 10s;
// Far more than a step's messages take, and less than any timer.
constexpr Duration kStepOverhead = 100ms;
constexpr Duration kStageOverhead = 20ms;

}  // namespace

StepChecker::StepChecker(World& world, const Job& job, const Reference& reference, bool undisturbed)
    : world_(world), job_(job), reference_(reference), undisturbed_(undisturbed) {
  world_.Observe(*this);
}

void StepChecker::OnSend(Process& from, const pb::Message& message, const Slice& payload) {
  if (message.task().fingerprint()) checked_.insert(reference_.RoundOf(message.task().step()));
  if (message.generation() > generation_) {
    if (from.role() != pb::ROLE_COORDINATOR) world_.Fail("{} made up a generation", from.name());
    if (generation_ > 0) world_.Count("rollbacks");
    generation_ = message.generation();
    instances_.clear();
    shards_.clear();
    step_.reset();
    checked_.clear();
    last_progress_ = world_.now();
    longest_step_ = {};
  }
  if (message.generation() < generation_) return;
  // Workers that were cut off may have run ahead of those that replace them. The steps that the
  // replacements take again show only in the ledger.
  if (from.role() == pb::ROLE_COORDINATOR && message.has_durable()) {
    const uint64_t recorded = message.durable().ledger_step();
    if (recorded > std::exchange(ledger_step_, recorded)) last_explained_ = world_.now();
  }
  if (!reference_.BeginsWith(message.plan().stages())) {
    world_.Fail("the plan's stages differ from the plain loop's");
  }
  if (message.plan().has_origin()) OnPlan(message.plan());
  if (job_.asynchronous()) return;
  for (const pb::StepRecord& record : message.records().records()) CheckRecord(record);

  if (from.role() != pb::ROLE_PS || !message.has_weights() || !step_) return;
  const pb::Weights& weights = message.weights();
  const uint64_t step = weights.step();
  if (ShardOf(from) != nullptr) CheckApplied(from, step);
  if (has_copies_ && payload.empty()) return;
  // Parts are not whole blocks. The gradients that are computed from them show any fault.
  if (weights.parts() > 0) return world_.Count("weights sent in parts");
  const Range range = shards_[message.chunk()].range;
  if (step > reference_.steps() || !reference_.at(step).arrays[0].Matches(range, payload.bytes())) {
    world_.FailUnlessTainted("{} serves weights for step {} that differ from the plain loop's",
                             from.name(), step);
  }
}

// The first whole copy of a micro-batch is the one that counts.
void StepChecker::OnReceive(Process& at, const pb::Message& message, const Slice& payload) {
  Shard* shard = ShardOf(at);
  if (shard == nullptr || !message.has_push() || job_.asynchronous()) return;
  if (message.generation() != generation_) return world_.Count("pushes from old generations");
  const pb::Push& push = message.push();
  if (push.results_size() > 1) world_.Count("sums of subtrees");
  if (message.narrowed_floats() > 0) world_.Count("gradients sent as bf16");
  if (push.streamed()) world_.Count("gradients sent in buckets");
  for (const pb::MicroBatchResult& result : push.results()) {
    const uint32_t micro_batch = result.contribution().micro_batch();
    if (push.step() != shard->step + 1 || !shard->arrived[push.step()].insert(micro_batch).second) {
      world_.Count("stale or repeated pushes");
      continue;
    }
    if (!job_.sync()) continue;  // A replica's change shows in the weights after the round.
    const Reference::StepResult& truth = reference_.at(push.step());
    const auto& logged = result.outcome().logged();
    if (logged.at("loss") != Job::LossOf(reference_.at(shard->step).digest) ||
        logged.at("rows") != Job::LossOf(truth.rows_read.at(micro_batch))) {
      world_.FailUnlessTainted(
          "micro-batch {} of step {} counts at {}, but was computed at other weights", micro_batch,
          push.step(), at.name());
    }
    if (push.results_size() == 1 && !push.streamed() && message.narrowed_floats() == 0 &&
        !expects_wrong_pushes_ &&
        !truth.gradients.at(micro_batch).Matches(shard->range, payload.bytes())) {
      world_.Fail("micro-batch {} of step {} counts at {}, but its gradient is wrong or torn",
                  micro_batch, push.step(), at.name());
    }
  }
}

void StepChecker::OnAdvanced(Process& process) {
  if (process.role() == pb::ROLE_COORDINATOR) return CheckStall(process);
  const uint32_t index = process.identity().index;
  const bool server = index < instances_.size() && instances_[index] == process.identity().instance;
  const bool is_copy = has_copies_ && process.role() == pb::ROLE_PS;
  if (!server && !is_copy && job_.strategy() != pb::STRATEGY_ALLREDUCE) return;
  pb::Status status;
  process.node().Describe(status);
  if (status.generation() != generation_ || !status.ready()) return;
  if (step_ && status.step() > step_) {
    CheckPace(*step_, status.step());
    step_ = status.step();
  }
  // Copies come and go, so it is the checkpoints and the weights they serve that show them right.
  if (!server || job_.asynchronous() || has_copies_) return;

  Shard& shard = shards_[index];
  shard.server = &process;
  if (status.step() == shard.step) return;
  if (status.step() != shard.step + 1) {
    world_.Fail("{} went from step {} to step {} by itself", process.name(), shard.step,
                status.step());
  }
  CheckApplied(process, status.step());
  shard.step = status.step();
}

void StepChecker::OnPlan(const pb::Plan& plan) {
  std::vector<uint64_t> instances;
  for (const pb::Plan::Server& server : plan.servers()) instances.push_back(server.instance());
  if (step_) {
    if (instances == instances_ && plan.origin().step() == origin_) return;
    return world_.Fail("generation {} was started twice", generation_);
  }
  instances_ = std::move(instances);
  has_copies_ = !plan.chunk_servers().empty();
  step_ = origin_ = plan.origin().step();
  for (const Range range : ServerRanges(plan.declaration(), plan.spec(), instances_.size())) {
    shards_.push_back({.range = range, .step = origin_});
  }
}

void StepChecker::CheckRecord(const pb::StepRecord& record) {
  if (record.step() > reference_.steps())
    return world_.Fail("step {} is past the end", record.step());
  // The leader knows how long a step took when it commits it, which may be long before it is
  // applied.
  if (step_ && record.step() > step_) {
    longest_step_ = std::max(longest_step_, world_.now() - last_progress_);
  }
  const Reference::StepResult& truth = reference_.at(record.step());
  bool whole = std::cmp_equal(record.contributions_size(), truth.gradients.size());
  for (int i = 0; i < record.contributions_size(); ++i) {
    const pb::Contribution& contribution = record.contributions(i);
    whole = whole && std::cmp_equal(contribution.micro_batch(), i) &&
            contribution.weights_step() + 1 == record.step();
  }
  if (!whole) {
    world_.Fail("the record of step {} does not have each micro-batch once, at the step's weights",
                record.step());
  }
  const bool same_norm = std::isfinite(truth.norm)
                             ? std::abs(record.grad_norm() - truth.norm) <= 1e-12 * truth.norm
                             : !std::isfinite(record.grad_norm());
  if (record.samples() != truth.samples || record.skipped() != truth.skipped || !same_norm) {
    world_.FailUnlessTainted("the record of step {} differs from the plain loop's", record.step());
  }
  if (record.skipped()) world_.Count("skipped steps");
  for (uint32_t i = 0; i < record.check().micro_batches(); ++i)
    world_.Count("checked micro-batches");
}

void StepChecker::CheckApplied(const Process& server, uint64_t step) {
  if (step == origin_ || step > reference_.steps()) return;
  for (size_t i = 0; i < shards_.size(); ++i) {
    const size_t held = shards_[i].arrived[step].size();
    if (const size_t all = reference_.at(step).gradients.size(); held < all) {
      world_.Fail("{} applied step {} when ps-{} had {} of its {} micro-batches", server.name(),
                  step, i, held, all);
    }
  }
}

void StepChecker::CheckPace(uint64_t before, uint64_t step) {
  const Duration took = world_.now() - std::exchange(last_progress_, world_.now());
  longest_step_ = std::max(longest_step_, took);
  // A push that comes too late is computed again, by a trainer that may have only just begun it.
  // A check takes that long again, and then a late trainer's part in it.
  const int64_t attempts = job_.spec().async().has_max_staleness()                ? 2
                           : checked_.contains(step) || checked_.contains(before) ? 3
                                                                                  : 1;
  const int64_t tasks = attempts * job_.spec().micro_batches() * job_.period();
  const Duration alone = tasks * (job_.compute() + (job_.sync() ? 1ms : 5ms));
  // Each stage that begins first has the user's code before it, and may be a call.
  const Duration stages = std::ranges::count(reference_.stages(), before, &pb::Stage::step) *
                          (2 * job_.compute() + kStageOverhead);
  if (undisturbed_ && job_.pace().pass == Duration() && before > 0 &&
      took > alone + stages + kStepOverhead) {
    world_.Fail("step {} took {:.3f} s with nothing wrong", step, ToSeconds(took));
  }
}

void StepChecker::CheckStall(Process& coordinator) {
  const Time now = world_.now();
  if (now < last_look_ + 500ms) return;
  // A coordinator that was frozen or has just started needs time to find out.
  const bool was_away = now > std::exchange(last_look_, now) + 1s;
  pb::Status status;
  coordinator.node().Describe(status);
  if (was_away || !status.waiting().empty()) last_explained_ = now;

  // What counts as a stall grows with how long steps have taken.
  const bool stepping = step_ && step_ < reference_.steps();
  const Duration stall = now - std::max(last_progress_, last_explained_);
  // A push that counts as it comes may have queued behind every other trainer's.
  const Duration usual =
      longest_step_ + (job_.asynchronous() ? 100 * job_.pace().pass : Duration());
  if (stall > kLongestUnexplainedStall + (stepping ? 3 * usual : Duration())) {
    world_.Fail("the job has stalled for {:.1f} s, and its status does not say why",
                ToSeconds(stall));
  }
}

StepChecker::Shard* StepChecker::ShardOf(const Process& process) {
  const uint32_t index = process.identity().index;
  return index < shards_.size() && shards_[index].server == &process ? &shards_[index] : nullptr;
}

}  // namespace paceline::sim
