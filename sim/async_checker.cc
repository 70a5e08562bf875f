#include "sim/async_checker.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/model/placement.h"

namespace paceline::sim {

AsyncChecker::AsyncChecker(World& world, const Job& job, Reference& reference)
    : world_(world), job_(job), reference_(reference) {
  if (job.asynchronous()) world_.Observe(*this);
}

double AsyncChecker::Note(Computation computation) {
  computations_.push_back(std::move(computation));
  return static_cast<double>(computations_.size() - 1);
}

void AsyncChecker::ExpectWeights(uint64_t generation, uint64_t step, uint64_t digest,
                                 std::string complaint) {
  if (generation < generation_) return;
  OnceKnown(step, [=, this, complaint = std::move(complaint)] {
    if (reference_.at(step).digest != digest) world_.FailUnlessTainted("{}", complaint);
  });
}

void AsyncChecker::OnSend(Process& from, const pb::Message& message, const Slice& payload) {
  if (message.generation() > generation_) {
    generation_ = message.generation();
    begun_ = false;
    ranges_.clear();
    checks_.clear();
    grants_.clear();
    streamed_.clear();
  }
  if (message.generation() < generation_) return;
  if (message.plan().has_origin() && !std::exchange(begun_, true)) OnPlan(message.plan());
  if (message.has_part()) OnPart(from, message.part(), payload);
  if (message.has_push()) OnPush(from, message.push(), payload);
  if (message.has_weights()) CheckServed(from, message.weights(), payload);
  for (const pb::StepRecord& record : message.records().records()) {
    if (record.step() > reference_.known() && !world_.failed()) OnRecord(record);
  }
}

void AsyncChecker::OnReceive(Process& at, const pb::Message& message, const Slice& /*payload*/) {
  if (message.generation() != generation_) return;
  if (message.has_assignment()) OnAssignment(at, message.assignment());
  // On a new link, a server names all the pushes that it holds.
  if (std::cmp_greater(message.vote().candidates_size(), 2 * grants_.size())) {
    world_.Fail("ps-{} holds {} pushes of {} trainers", message.vote().voter(),
                message.vote().candidates_size(), grants_.size());
  }
}

void AsyncChecker::OnPlan(const pb::Plan& plan) {
  const uint64_t step = plan.origin().step();
  if (step > reference_.known()) return world_.Fail("the job goes on from a step without a record");
  reference_.GoBackTo(step);
  batches_.resize(step);
  if (!plan.origin().missing().empty()) world_.Count("starts with overtaken batches");
  const std::vector<Range> ranges =
      ServerRanges(plan.declaration(), plan.spec(), plan.servers_size());
  for (int i = 0; i < plan.servers_size(); ++i) ranges_[plan.servers(i).instance()] = ranges[i];
}

// A server's part is a view of the whole, which is copied before anything can overwrite it.
std::vector<float> AsyncChecker::WholeOf(const Slice& part) const {
  std::vector<float> whole(job_.layout().floats());
  std::memcpy(whole.data(), part.buffer()->bytes().data(), job_.layout().bytes());
  return whole;
}

void AsyncChecker::OnPart(const Process& worker, const pb::Part& part, const Slice& payload) {
  if (!StepsLocally(job_.spec()) || part.has_carried() || !part.rows().empty()) return;
  streamed_[{worker.identity().instance, part.number()}] = WholeOf(payload);
}

void AsyncChecker::OnPush(const Process& worker, const pb::Push& push, const Slice& payload) {
  if (!StepsLocally(job_.spec()) || push.records().empty()) return;
  auto streamed = streamed_.extract({worker.identity().instance, push.number()});
  const auto last = static_cast<size_t>(push.records().rbegin()->loss());
  if (changes_.contains(last) || (payload.empty() && !streamed)) return;
  Gradient& change = changes_[last];
  change.dense = streamed ? std::move(streamed.mapped()) : WholeOf(payload);
  change.outcome.set_weight(1);
}

// This is what bounds the pushes that servers hold, however fast a trainer is.
void AsyncChecker::OnAssignment(const Process& worker, const pb::Assignment& assignment) {
  pb::Assignment& last =
      grants_[{worker.identity().instance, assignment.index(), assignment.life()}];
  if (assignment.number() <= last.number()) return;
  const pb::Assignment before = std::exchange(last, assignment);
  if (before.number() == 0) return;
  const uint64_t step = assignment.step() - 1;
  OnceKnown(step, [=, this] {
    if (HasCounted(before.first_batch(), step)) return;
    world_.Count("pushes that came too late");
    if (job_.spec().mode() == pb::MODE_ASYNC &&
        std::cmp_greater(step + 1 - before.step(), job_.spec().async().max_staleness())) {
      return;
    }
    world_.Fail("trainer-{} was granted more while its push of batch {} could still count",
                before.index(), before.first_batch());
  });
}

void AsyncChecker::OnRecord(const pb::StepRecord& record) {
  const uint64_t step = record.step();
  const uint64_t batch = record.contributions_size() == 1 ? record.contributions(0).batch() : 0;
  if (step != Next(reference_.known()) || batch == 0 ||
      std::max(step, batch) > reference_.steps() ||
      &reference_.LoopOf(batch) != &reference_.LoopOf(step)) {
    return world_.Fail("the record of step {} is out of turn, or of no batch of its loop", step);
  }
  if (HasCounted(batch, step - 1))
    return world_.Fail("batch {} counts again, in step {}", batch, step);
  batches_.push_back(batch);
  if (batch != step) world_.Count("batches that counted out of order");

  // One without weight has no loss, and no effect.
  const Gradient* pushed = nullptr;
  if (!std::isnan(record.loss())) {
    const auto number = static_cast<size_t>(record.loss());
    Computation& computation = computations_.at(number);
    CheckComputation(record, computation);
    if (world_.failed()) return;
    computation.gradient.outcome.set_weight(1);
    if (changes_.contains(number)) pushed = &changes_[number];
    if (StepsLocally(job_.spec())) {
      CheckLocalStep(record, computation, pushed);
    } else {
      pushed = &computation.gradient;
    }
  }
  const bool overtaken =
      job_.spec().mode() == pb::MODE_ASYNC && record.contributions(0).weights_step() + 1 < step;
  const Reference::StepResult& truth = reference_.Append(pushed, overtaken);
  if (!std::isfinite(truth.norm)) world_.Count("pushes that were not finite");
  if (job_.spec().mode() == pb::MODE_ASYNC && record.skipped() != truth.skipped) {
    world_.Fail("the record of step {} is wrong about whether it was skipped", step);
  }
  while (const auto check = checks_.extract(step)) check.mapped()();
}

void AsyncChecker::CheckServed(const Process& server, const pb::Weights& weights,
                               const Slice& payload) {
  const uint64_t step = weights.step();
  const Range range = weights.parts() > 0
                          ? Range{weights.begin(), weights.begin() + payload.size() / sizeof(float)}
                          : ranges_[server.identity().instance];
  OnceKnown(step, [=, this, &server, hash = Hash(payload.bytes())] {
    const std::span truth = reference_.WeightsAt(step).subspan(range.begin, range.size());
    if (hash == Hash(std::as_bytes(truth))) return;
    world_.Fail("{} served weights for step {} that are not those of the ledger's pushes",
                server.name(), step);
  });
}

void AsyncChecker::CheckComputation(const pb::StepRecord& record, const Computation& computation) {
  const pb::Contribution& claim = record.contributions(0);
  const pb::Task truth = reference_.TaskFor(claim.batch(), 0);
  if (claim.weights_step() >= record.step() || computation.trainer != claim.trainer() ||
      computation.task.seed() != truth.seed() ||
      !std::ranges::equal(computation.task.samples(), truth.samples()) ||
      std::cmp_not_equal(record.samples(), truth.samples_size())) {
    return world_.Fail("step {} was not computed as its record says", record.step());
  }
  if (job_.spec().mode() != pb::MODE_ASYNC) return;
  const uint64_t staleness = record.step() - 1 - claim.weights_step();
  if (claim.staleness() != staleness ||
      std::cmp_greater(staleness, job_.spec().async().max_staleness())) {
    return world_.Fail("step {} is from the weights of step {}, and claims a staleness of {}",
                       record.step(), claim.weights_step(), claim.staleness());
  }
  if (!WereCurrent(computation.weights, {claim.weights_step(), record.step()})) {
    world_.Fail("step {} was computed at weights that are torn, or older than step {}'s",
                record.step(), claim.weights_step());
  }
}

void AsyncChecker::CheckLocalStep(const pb::StepRecord& record, const Computation& computation,
                                  const Gradient* change) {
  const pb::Declaration& model = job_.declaration();
  const pb::Contribution& claim = record.contributions(0);
  const uint64_t earlier = claim.batch() - reference_.BlamedFor(claim.batch());
  const bool elastic = job_.spec().mode() == pb::MODE_EASGD;
  const bool ends_run = earlier + 1 == job_.period() || claim.batch() == reference_.steps() ||
                        &reference_.LoopOf(claim.batch() + 1) != &reference_.LoopOf(claim.batch());
  if (elastic && ends_run && change == nullptr) {
    return world_.Fail("step {} ends a period or a loop without an exchange", record.step());
  }
  // Nobody else knows which steps have gone into a trainer's state, or its last view of the centre.
  if (Arrays(model) > 1 || HasOwnOptimizer(model) || job_.spec().easgd().rho() != 0) return;
  world_.Count("local steps taken again");

  PlainModel own(job_, model);
  own.arrays[0] = computation.weights;
  bool right =
      own.Update(Step{record.step()}, {&computation.gradient, 1}).skipped == record.skipped();
  right = right && (earlier == 0 || std::memcmp(stepped_.data(), computation.weights.data(),
                                                job_.layout().bytes()) == 0);
  stepped_ = std::move(own.arrays[0]);
  const auto rate = static_cast<float>(elastic ? job_.spec().easgd().moving_rate() : 1);
  const auto is_move_from = [&](Range part, const float* centre) {
    for (uint64_t i = part.begin; i < part.end; ++i) {
      if (change->dense[i] != rate * (centre[i] - stepped_[i])) return false;
    }
    return true;
  };
  for (uint32_t i = 0; i < job_.layout().tensors().size() && change != nullptr; ++i) {
    if (InfoOf(model, i).kind() != pb::TensorInfo::KIND_PARAMETER) continue;
    right = right && EachBlockFits(i, {claim.weights_step(), record.step()}, is_move_from);
  }
  if (!right) world_.Fail("the local step of step {}, or its push, is wrong", record.step());
}

bool AsyncChecker::EachBlockFits(uint32_t tensor, Range steps,
                                 const std::function<bool(Range, const float*)>& test) const {
  for (uint64_t block = 0; block < job_.layout().floats(); block += kBlockFloats) {
    const Range part = job_.layout().tensors()[tensor].Intersect({block, block + kBlockFloats});
    bool fits = part.empty();
    for (uint64_t step = steps.begin; step < steps.end && !fits; ++step) {
      fits = test(part, reference_.WeightsAt(step).data());
    }
    if (!fits) return false;
  }
  return true;
}

bool AsyncChecker::WereCurrent(std::span<const float> weights, Range steps) const {
  const auto is_same = [&](Range part, const float* truth) {
    return std::memcmp(static_cast<const void*>(truth + part.begin), &weights[part.begin],
                       part.bytes()) == 0;
  };
  for (uint32_t i = 0; i < job_.layout().tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(job_.declaration(), i);
    const bool own = info.kind() == pb::TensorInfo::KIND_BUFFER && !info.shared();
    if (!own && !EachBlockFits(i, steps, is_same)) return false;
  }
  return true;
}

bool AsyncChecker::HasCounted(uint64_t batch, uint64_t by_step) const {
  return std::ranges::count(std::span(batches_).first(by_step), batch) > 0;
}

void AsyncChecker::OnceKnown(uint64_t step, std::function<void()> check) {
  if (step <= reference_.known()) return check();
  checks_.emplace(step, std::move(check));
}

}  // namespace paceline::sim
