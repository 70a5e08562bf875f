#include "trainer/builtin/worker_rows.h"

#include <algorithm>
#include <vector>

namespace paceline {
namespace {

paceline_ids IdsForLibrary(const TableRows::Ids& ids) {
  return {
      .table = static_cast<uint32_t>(ids.table), .ids = ids.ids.data(), .count = ids.ids.size()};
}

}  // namespace

absl::Status CallStatus(int result) {
  return result == 0 ? absl::OkStatus() : absl::UnavailableError(paceline_error());
}

absl::Status WorkerRows::Prefetch(std::span<const Ids> lists) {
  std::vector<paceline_ids> all(lists.size());
  std::ranges::transform(lists, all.begin(), IdsForLibrary);
  return CallStatus(paceline_prefetch(trainer_, all.data(), static_cast<uint32_t>(all.size())));
}

absl::Status WorkerRows::Gather(const Ids& ids, std::span<float> rows) {
  const paceline_ids list = IdsForLibrary(ids);
  return CallStatus(paceline_gather(trainer_, &list, rows.data()));
}

absl::Status WorkerRows::Scatter(const Ids& ids, std::span<const float> gradients) {
  const paceline_ids list = IdsForLibrary(ids);
  return CallStatus(paceline_scatter(trainer_, &list, gradients.data()));
}

}  // namespace paceline
