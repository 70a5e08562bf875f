#include "core/server/read_service.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/base/range_set.h"
#include "core/runtime/work.h"
#include "core/spec/limits.h"

namespace paceline {

bool ReadService::OnPull(LinkId link, const pb::Pull& pull) {
  if (pull.local_rank() >= kMaxTrainersPerWorker || pull.array() >= shard_.arrays().size()) {
    return false;
  }
  readers_[link].quiet = pull.quiet();
  if (pull.has_call()) {
    if (!Validate(pull.call(), shard_.declaration()).ok()) return false;
    calls_[link] = pull.call();
    return true;
  }
  Reader& reader = readers_[link];
  new_pulls_.insert(link);
  if (pull.number() == 0) {
    reader.wants = std::max(reader.wants, {Step{pull.step()}});
  } else if (Request& copy = reader.copies[pull.local_rank()]; pull.number() > copy.number) {
    copy.number = pull.number();
    copy.wants = Step{pull.step()};
    copy.array = pull.array();
  }
  return true;
}

// In a synchronous job, a worker asks only at its own step or an earlier one. Rows of a later step
// go into a gradient that can no longer count.
bool ReadService::OnLookup(LinkId link, const pb::Lookup& message) {
  const absl::StatusOr<Lookup> lookup =
      Lookup::Read(message, shard_.declaration(), shard_.layout());
  if (!lookup.ok() || message.local_rank() >= kMaxTrainersPerWorker) return false;
  Request& request = readers_[link].lookups[message.local_rank()];
  if (message.number() <= request.number) return true;
  request.number = message.number();

  const Meter::Hold pulling = env_.meter().Enter(Phase::kPull);
  const Range rows{0, lookup->floats};
  if (request.answer.size() < rows.bytes()) request.answer = AllocateFor(link, 2 * rows.bytes());
  shard_.Read(*lookup, request.answer.floats());
  pb::Message reply = fence_.Stamp();
  reply.mutable_found()->set_local_rank(message.local_rank());
  reply.mutable_found()->set_number(message.number());
  env_.Send(link, reply, request.answer.Floats(rows));
  return true;
}

void ReadService::OnClosed(LinkId link) {
  readers_.erase(link);
  new_pulls_.erase(link);
  calls_.erase(link);
}

void ReadService::Serve() {
  if (std::exchange(served_, shard_.step()) != shard_.step()) {
    for (auto& [link, reader] : readers_) Serve(link, reader);
  } else {
    for (const LinkId link : new_pulls_) Serve(link, readers_.at(link));
  }
  new_pulls_.clear();
  SendCopies();
}

// A call of an earlier step gets no answer. Its replica has been left behind, and will start again.
void ReadService::ServeCalls() {
  // A call that has been begun is finished even if its worker has gone.
  if (making_ && !shard_.Call(*making_)) return;
  making_.reset();
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto& [link, call] = *next;
    if (shard_.applying()) return;
    if (!shard_.Call(call)) {
      if (shard_.applying()) making_ = call;
      ++next;
      continue;
    }
    pb::Message message = fence_.Stamp();
    message.mutable_weights()->set_step(call.step());
    message.mutable_weights()->set_call(call.number());
    SendWeights(link, std::move(message));
    next = calls_.erase(next);
  }
}

bool ReadService::SendCopies() {
  for (; !copies_.empty(); copies_.pop_front()) {
    const QueuedCopy& copy = copies_.front();
    const auto work = [from = shard_.arrays()[copy.array], to = copy.memory] {
      CopyBytes(from.bytes(), to.bytes().data());
    };
    if (!copying_.Await(copy.memory.size(), work)) return false;
    env_.Send(copy.link, copy.message, copy.memory);
  }
  return true;
}

void ReadService::Serve(LinkId link, Reader& reader) {
  for (auto& [local_rank, request] : reader.copies) QueueCopy(link, local_rank, request);
  if (reader.wants <= reader.has || reader.wants > shard_.step()) return;
  pb::Message message = fence_.Stamp();
  message.mutable_weights()->set_step(shard_.step());
  SendWeights(link, std::move(message));
  reader.has = shard_.step();
}

// Frozen weights cross a link only once. The others go in pieces, so that a forward pass can begin.
void ReadService::SendWeights(LinkId link, pb::Message message) {
  const Reader& reader = readers_.at(link);
  if (reader.quiet) return env_.Send(link, message);
  const Range all = shard_.range();
  const RangeSet changed = all - shard_.frozen();
  const size_t pieces = PiecesFor(changed.bytes(), env_.loop_bytes() / 2);
  if (!reader.has || env_.SharesMemory(link) || (changed == RangeSet(all) && pieces == 1)) {
    return env_.Send(link, message, shard_.arrays()[0]);
  }
  std::vector<Range> runs;
  for (const RangeSet& piece : shard_.layout().InOrderOfUse(all, pieces)) {
    std::ranges::copy(piece & changed, std::back_inserter(runs));
  }
  if (runs.empty()) runs.push_back({all.begin, all.begin});
  message.mutable_weights()->set_parts(runs.size());
  for (const Range run : runs) {
    message.mutable_weights()->set_begin(run.begin);
    env_.Send(link, message, shard_.At(0, run));
  }
}

// An asynchronous trainer needs a copy, since other trainers' pushes change the weights while its
// own work still counts.
void ReadService::QueueCopy(LinkId link, uint32_t local_rank, Request& request) {
  if (!request.wants || request.wants > shard_.step()) return;
  request.wants.reset();
  if (request.answer.empty()) request.answer = AllocateFor(link, shard_.range().bytes());
  pb::Message message = fence_.Stamp();
  message.mutable_weights()->set_step(shard_.step());
  message.mutable_weights()->set_number(request.number);
  message.mutable_weights()->set_local_rank(local_rank);
  if (request.array > 0) {
    message.mutable_weights()->mutable_updates()->Assign(shard_.updates().begin(),
                                                         shard_.updates().end());
  }
  copies_.push_back({link, std::move(message), request.array, request.answer});
}

Slice ReadService::AllocateFor(LinkId link, size_t bytes) {
  return env_.Allocate(bytes, env_.SharesMemory(link) ? Sharing::kShared : Sharing::kPrivate);
}

}  // namespace paceline
