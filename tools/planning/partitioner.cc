#include "tools/planning/partitioner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/model/placement.h"
#include "core/spec/job_spec.h"

namespace paceline {
namespace {

// No partition is larger than this part of a server's fair share, so that they can be packed
// evenly.
constexpr double kLargestPartition = 0.25;
// Below this, evenness is not worth a message.
constexpr double kNegligibleBytes = 4 << 20;

struct Demand {
  bool keyed = false;
  double bytes = 0;
  // In nanoseconds a step: what the servers share, and what each partition costs a worker.
  double work = 0;
  double fan_out = 0;
};

std::vector<Demand> Demands(const pb::Declaration& declaration, const pb::JobSpec& spec,
                            const pb::Survey& survey) {
  const pb::Costs& costs = survey.costs();
  const double micro_batches = spec.micro_batches();
  const double each_workers = std::max(1.0, micro_batches / spec.workers().replicas());
  std::vector<Demand> demands;
  for (const pb::TensorInfo& table : declaration.tensors()) {
    if (!IsTable(table)) continue;
    const int i = static_cast<int>(demands.size());
    const double rows = i < survey.rows_size() ? static_cast<double>(survey.rows(i)) : 0;
    const double lookups = i < survey.lookups_size() ? survey.lookups(i) : 0;
    const auto row_bytes = static_cast<double>(Width(table) * sizeof(float) *
                                               Arrays(GroupOf(declaration.groups(), table)));
    demands.push_back({.keyed = IsKeyed(table),
                       .bytes = static_cast<double>(table.shape(0)) * row_bytes,
                       .work = micro_batches * rows * (costs.row() + row_bytes * costs.byte()),
                       .fan_out = each_workers * (2 * lookups + 1) * costs.message()});
  }
  return demands;
}

// A step spends work / P + fan_out * P on a table of P partitions.
uint32_t Quickest(const Demand& demand, uint32_t servers) {
  const auto time = [&](uint32_t count) { return demand.work / count + demand.fan_out * count; };
  uint32_t partitions = 1;
  while (partitions < servers && time(partitions + 1) < time(partitions)) ++partitions;
  return partitions;
}

Partitioning Count(const Demand& demand, double fair_bytes, const pb::JobSpec& spec) {
  using enum Partitioning::Reason;
  const uint32_t servers = ServerCount(spec);
  const double largest = std::max(kLargestPartition * fair_bytes, kNegligibleBytes);
  const auto even =
      static_cast<uint32_t>(std::min<double>(std::ceil(demand.bytes / largest), servers));
  const uint32_t quickest = Quickest(demand, servers);
  const auto [partitions, reason] =
      spec.parameter_servers().has_partitions()
          ? std::pair(std::min<uint32_t>(spec.parameter_servers().partitions(), servers), kGiven)
      : demand.keyed    ? std::pair(servers, kGrowth)
      : even > quickest ? std::pair(even, kBytes)
                        : std::pair(quickest, kTime);
  Partitioning partitioning{.reason = reason};
  partitioning.spread.set_partitions(partitions);
  return partitioning;
}

// Puts it on the run of servers that has the least load so far.
void Assign(pb::Spread& spread, double load, std::vector<double>& loads) {
  const auto at = [&](size_t i) -> double& { return loads[i % loads.size()]; };
  double least = HUGE_VAL;
  for (uint32_t first = 0; first < loads.size(); ++first) {
    double sum = 0;
    for (uint32_t i = 0; i < spread.partitions(); ++i) sum += at(first + i);
    if (sum < least) spread.set_first(first);
    least = std::min(least, sum);
  }
  for (uint32_t i = 0; i < spread.partitions(); ++i) {
    at(spread.first() + i) += load / spread.partitions();
  }
}

}  // namespace

std::vector<Partitioning> Partition(const pb::Declaration& declaration, const pb::JobSpec& spec,
                                    const pb::Survey& survey) {
  const std::vector<Demand> demands = Demands(declaration, spec, survey);
  const uint64_t dense = Layout(declaration).bytes() * DenseArrays(declaration);
  Demand total{.bytes = AllReduces(spec) ? 1 : static_cast<double>(dense), .work = 1};
  for (const Demand& demand : demands) {
    total.bytes += demand.bytes;
    total.work += demand.work;
  }

  std::vector<Partitioning> tables;
  std::vector<double> weights;
  for (const Demand& demand : demands) {
    tables.push_back(Count(demand, total.bytes / ServerCount(spec), spec));
    weights.push_back(demand.bytes / total.bytes + demand.work / total.work);
  }
  std::vector<size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::pair(-weights[i] / tables[i].spread.partitions(), i);
  });
  std::vector<double> loads(ServerCount(spec));
  for (const size_t i : order) Assign(tables[i].spread, weights[i], loads);
  return tables;
}

}  // namespace paceline
