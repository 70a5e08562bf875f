#include "core/model/placement.h"

#include <algorithm>

#include "core/model/declaration.h"

namespace paceline {

pb::Strategy Decide(pb::Strategy strategy, const pb::Declaration& declaration) {
  if (strategy != pb::STRATEGY_AUTO) return strategy;
  return std::ranges::any_of(declaration.tensors(), IsTable) ? pb::STRATEGY_HYBRID
                                                             : pb::STRATEGY_PS;
}

Range Divided(const pb::Declaration& declaration, const pb::JobSpec& spec) {
  if (!AllReduces(spec)) return {};
  const Layout layout(declaration);
  if (!declaration.replicated()) return {0, CanCatchUp(declaration) ? layout.floats() : 0};
  return {0, spec.has_state_copies() ? layout.own().end : layout.served().end};
}

std::vector<Range> ServerRanges(const pb::Declaration& declaration, const pb::JobSpec& spec,
                                size_t servers) {
  const Layout layout(declaration);
  if (AllReduces(spec)) return std::vector<Range>(servers);
  return CutIntoChunks(declaration.replicated() ? layout.served() : layout.hosted(), servers);
}

TablePlace::TablePlace(const pb::Plan& plan, uint32_t table, const pb::TensorInfo& info)
    : holders_(std::max(plan.servers_size(), 1)),
      first_(plan.servers().empty() ? 0 : plan.spreads(static_cast<int>(table)).first()),
      partitions_(plan.servers().empty() ? 1 : plan.spreads(static_cast<int>(table)).partitions()),
      striping_(IsKeyed(info), partitions_) {}

std::optional<uint32_t> TablePlace::PartitionAt(uint32_t holder) const {
  const uint32_t partition = (holder + holders_ - first_) % holders_;
  return partition < partitions_ ? std::optional(partition) : std::nullopt;
}

std::vector<TablePlace> TablePlaces(const pb::Plan& plan) {
  std::vector<TablePlace> places;
  for (const pb::TensorInfo& tensor : plan.declaration().tensors()) {
    if (IsTable(tensor)) places.emplace_back(plan, places.size(), tensor);
  }
  return places;
}

}  // namespace paceline
