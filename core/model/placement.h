// Who holds what: the flat arrays by strategy, and a table's rows by partition.
//
// None of this can change a bit, so all but the strategy may differ from one generation to the
// next.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/random.h"
#include "core/model/layout.h"
#include "proto/protocol.pb.h"

namespace paceline {

// What `auto`, in a job with servers, means for this model.
pb::Strategy Decide(pb::Strategy strategy, const pb::Declaration& declaration);

// Whether the workers hold the flat arrays. Needs a decided strategy.
inline bool AllReduces(const pb::JobSpec& spec) { return spec.strategy() != pb::STRATEGY_PS; }
// Replicas need a group under any strategy, since their state is copied and saved through it.
inline bool HasGroup(const pb::JobSpec& spec, const pb::Declaration& declaration) {
  return AllReduces(spec) || declaration.replicated();
}

// The first floats, whose optimizer state the workers share out. A program's own optimizer may
// couple tensors, so its state is among them only if the spec states `stateCopies`.
Range Divided(const pb::Declaration& declaration, const pb::JobSpec& spec);

// What one holder has of a job's state.
struct Share {
  Range floats;  // Those whose weights it has. It may hold the state of only some.
  // Which of the tables' holders it is, if it has any rows. See TablePlace.
  std::optional<uint32_t> tables;
  // The step leader is here, or may come to be. So it keeps carried state and the ledger's backlog.
  bool may_lead = false;
  // Trainers map its weights, and may run their own optimizer on them.
  bool in_worker = false;
};

// Each server's chunk of the flat arrays.
std::vector<Range> ServerRanges(const pb::Declaration& declaration, const pb::JobSpec& spec,
                                size_t servers);

// Deals a table's rows to its partitions, so that each gets an even share both of the rows and of
// the traffic, even if ids are sorted by frequency or all multiples of some number. Keyed ids go by
// hash. Of a fixed table, each run of as many rows as there are partitions is dealt one each, from
// a random start.
class Striping {
 public:
  Striping(bool keyed, uint32_t partitions) : keyed_(keyed), partitions_(partitions) {}

  [[nodiscard]] uint32_t PartitionOf(uint64_t id) const {
    if (partitions_ == 1) return 0;
    return keyed_ ? Pick(id) : Wrap(id % partitions_ + Pick(id / partitions_));
  }

  // For a fixed table: a row's place within its partition, and the way back.
  [[nodiscard]] uint64_t SlotOf(uint64_t id) const {
    return partitions_ == 1 ? id : id / partitions_;
  }
  [[nodiscard]] uint64_t IdAt(uint32_t partition, uint64_t slot) const {
    return slot * partitions_ + Wrap(partition + partitions_ - Pick(slot));
  }
  [[nodiscard]] uint64_t Slots(uint32_t partition, uint64_t rows) const {
    const uint64_t runs = rows / partitions_;
    return runs + (IdAt(partition, runs) < rows ? 1 : 0);
  }

 private:
  [[nodiscard]] uint32_t Pick(uint64_t key) const {
    return (Scramble(key) & 0xffffffff) * partitions_ >> 32;
  }
  [[nodiscard]] uint32_t Wrap(uint64_t partition) const {
    return partition < partitions_ ? partition : partition - partitions_;
  }

  bool keyed_;
  uint32_t partitions_;
};

// Where one table's rows are, among the processes that share the tables out.
class TablePlace {
 public:
  // Without servers there is one holder, since each worker has all rows.
  TablePlace(const pb::Plan& plan, uint32_t table, const pb::TensorInfo& info);

  [[nodiscard]] uint32_t HolderOf(uint64_t id) const {
    const uint32_t holder = first_ + striping_.PartitionOf(id);
    return holder < holders_ ? holder : holder - holders_;
  }
  [[nodiscard]] std::optional<uint32_t> PartitionAt(uint32_t holder) const;
  [[nodiscard]] const Striping& striping() const { return striping_; }

 private:
  uint32_t holders_;
  uint32_t first_;
  uint32_t partitions_;
  Striping striping_;
};

// By table.
std::vector<TablePlace> TablePlaces(const pb::Plan& plan);

}  // namespace paceline
