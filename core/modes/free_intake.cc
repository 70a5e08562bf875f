#include "core/modes/free_intake.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "core/step/buffers.h"

namespace paceline {
namespace {

constexpr Step kAnyBatch{std::numeric_limits<uint64_t>::max()};

Range BatchesOf(const pb::Push& push) { return {push.step(), push.step() + push.batches()}; }
uint64_t WeightsStepOf(const pb::Push& push) {
  return push.pieces(0).contribution().weights_step();
}
// It still makes its batches count.
bool ChangesNothing(const pb::Push& push) { return push.pieces(0).outcome().weight() == 0; }

// A shard's part of a shared buffer, and the value that it had before a push.
struct Overwritten {
  pb::TensorInfo::Dtype dtype;
  std::span<float> place;
  std::vector<float> before;
};

std::vector<Overwritten> SharedBuffers(const Shard& shard) {
  std::vector<Overwritten> buffers;
  for (size_t i = 0; i < shard.layout().tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(shard.declaration(), i);
    const Range part = shard.layout().tensors()[i].Intersect(shard.range());
    if (info.kind() != pb::TensorInfo::KIND_BUFFER || !info.shared() || part.empty()) continue;
    const std::span place(shard.arrays()[0].floats() + (part.begin - shard.range().begin),
                          part.size());
    buffers.push_back({info.dtype(), place, {place.begin(), place.end()}});
  }
  return buffers;
}

void MeetHalfway(const Overwritten& buffer) {
  const std::vector<float> pushed(buffer.place.begin(), buffer.place.end());
  const std::array<kernels::Term, 2> both = {{{0, 1, pushed.data()}, {1, 1, buffer.before.data()}}};
  MergeBuffer(buffer.dtype, both, buffer.place);
}

}  // namespace

FreeIntake::FreeIntake(Environment& env, const pb::JobSpec& spec, Shard& shard, uint32_t server)
    : spec_(spec), shard_(shard), server_(server), inbox_(env, shard.declaration(), shard.range()) {
  inbox_.Expect(Step{1}, kAnyBatch);
}

Slice FreeIntake::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_push() && !CouldCount(message.push())) return {};
  return inbox_.Place(link, message, bytes);
}

std::vector<LinkId> FreeIntake::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  bool sane = inbox_.Receive(link, message, std::move(payload));
  for (Inbox::Delivery& delivery : inbox_.Take(kAnyBatch)) {
    if (!CouldCount(delivery.parcel.push)) continue;
    std::optional<pb::Ready> ready = Measure(delivery.parcel);
    sane = sane && ready;
    const uint64_t id = delivery.parcel.push.id();
    if (ready) entries_[id] = {std::move(delivery.parcel), *std::move(ready)};
    shard_.TallyOnly(shard_.range());
  }
  return sane ? std::vector<LinkId>() : std::vector{link};
}

std::optional<pb::Holding> FreeIntake::News(LinkId lead) {
  const bool from_scratch = std::exchange(told_, lead) != lead;
  pb::Holding holding;
  holding.set_shard(server_);
  holding.set_step(Next(shard_.step()));
  for (auto& [id, entry] : entries_) {
    if (std::exchange(entry.announced, true) && !from_scratch) continue;
    pb::Candidate& candidate = *holding.add_candidates();
    candidate.set_push(id);
    candidate.set_first_batch(entry.parcel.push.step());
    candidate.set_weights_step(WeightsStepOf(entry.parcel.push));
    *candidate.mutable_ready() = entry.ready;
  }
  const bool moved = std::exchange(told_step_, shard_.step()) != shard_.step();
  return from_scratch || moved || !holding.candidates().empty() ? std::optional(std::move(holding))
                                                                : std::nullopt;
}

bool FreeIntake::CanApply(const pb::Verdict& verdict) const {
  const auto entry = entries_.find(verdict.push());
  return entry != entries_.end() &&
         verdict.step() == shard_.step() + entry->second.parcel.push.batches();
}

void FreeIntake::Apply(const pb::Verdict& verdict, Backlog* ledger) {
  Parcel parcel = std::move(entries_.extract(verdict.push()).mapped().parcel);
  if (ledger != nullptr) Record(parcel.push, verdict, *ledger);
  shard_.batches().Add(BatchesOf(parcel.push));
  // A trainer reads right after its push. Were that to replace values which it never saw, each
  // would only ever read its own. In easgd, the trainer has taken the mean already.
  const bool overtaken =
      spec_.mode() == pb::MODE_ASYNC && WeightsStepOf(parcel.push) < shard_.step();
  const auto shared = overtaken ? SharedBuffers(shard_) : std::vector<Overwritten>();
  // Only rows are kept from a measure, and other pushes have been measured since.
  if (!verdict.skip() && !shard_.tables().empty()) {
    Measure(parcel);
  } else if (!verdict.skip()) {
    shard_.tally().Add(std::move(parcel)).IgnoreError();
  }
  shard_.Apply(verdict);
  std::ranges::for_each(shared, MeetHalfway);
  std::erase_if(entries_, [&](const auto& entry) {
    return !shard_.batches().Lacks(BatchesOf(entry.second.parcel.push)) ||
           IsTooStale(spec_, WeightsStepOf(entry.second.parcel.push), shard_.step());
  });
  inbox_.Expect(Step{shard_.batches().oldest_open()}, kAnyBatch);
}

bool FreeIntake::CouldCount(const pb::Push& push) const {
  return push.pieces_size() == 1 && push.step() > 0 && BatchesOf(push).end > push.step() &&
         !entries_.contains(push.id()) && shard_.batches().Lacks(BatchesOf(push)) &&
         !IsTooStale(spec_, WeightsStepOf(push), shard_.step());
}

std::optional<pb::Ready> FreeIntake::Measure(const Parcel& parcel) {
  if (ChangesNothing(parcel.push)) {
    pb::Ready ready;
    ready.set_finite(true);
    ready.set_weightless(true);
    return ready;
  }
  if (parcel.push.micro_batches() != 1 || Covered(parcel.push).begin != 0 ||
      !shard_.tally().Add(parcel).ok()) {
    return std::nullopt;
  }
  return shard_.Measure();
}

void FreeIntake::Record(const pb::Push& push, const pb::Verdict& verdict, Backlog& ledger) const {
  for (int i = 0; std::cmp_less(i, push.batches()); ++i) {
    pb::StepRecord record = i < push.records_size() ? push.records(i) : pb::StepRecord();
    record.set_step(shard_.step() + 1 + i);
    record.set_time(verdict.time());
    if (!shard_.declaration().has_outer()) record.set_grad_norm(verdict.grad_norm());
    if (!std::isfinite(verdict.grad_norm())) record.set_skipped(true);
    pb::Contribution& contribution = *record.add_contributions() = push.pieces(0).contribution();
    contribution.set_batch(push.step() + i);
    contribution.set_staleness(shard_.step() - WeightsStepOf(push));
    ledger.Add(std::move(record));
  }
}

}  // namespace paceline
