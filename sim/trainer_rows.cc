// A simulated trainer's use of tables.
#include <algorithm>
#include <utility>

#include "sim/trainer_process.h"

namespace paceline::sim {

void TrainerProcess::LookUp() {
  RowUse& use = rows_.emplace(job_.declaration(), task_);
  if (use.floats == 0) {
    use.Differentiate({});
    return GoOn();
  }
  pb::Message reply;
  reply.mutable_lookup()->set_offset(lookup_offset_ = world_.random().Between(0, 99));
  for (size_t table = 0; table < use.ids.size(); ++table) {
    pb::Lookup::List& list = *reply.mutable_lookup()->add_lists();
    list.set_tensor(use.tensors[table]);
    list.set_ids(use.ids[table].data(), use.ids[table].size() * sizeof(uint64_t));
  }
  looking_up_ = true;
  Reply(std::move(reply));
}

void TrainerProcess::OnFound(const Slice& buffer) {
  if (!std::exchange(looking_up_, false)) return Fail("got rows that it had not asked for");
  rows_->Differentiate({buffer.floats() + lookup_offset_, rows_->floats});
  GoOn();
}

Slice TrainerProcess::Payload(std::span<const std::byte> first, std::span<const std::byte> second) {
  const size_t size = first.size() + second.size();
  if (payload_.size() < size) payload_ = HeapSlice(2 * size);
  std::ranges::copy(second, std::ranges::copy(first, payload_.bytes().begin()).out);
  return payload_.Sub(0, size);
}

Slice TrainerProcess::PackRows(pb::Outcome& outcome) {
  (*outcome.mutable_logged())["rows"] = Job::LossOf(rows_->digest);
  std::vector<uint64_t> ids;
  for (const std::vector<uint64_t>& list : rows_->ids) {
    outcome.add_rows(list.size());
    ids.insert(ids.end(), list.begin(), list.end());
  }
  return Payload(std::as_bytes(std::span(ids)), std::as_bytes(std::span(rows_->gradients)));
}

}  // namespace paceline::sim
