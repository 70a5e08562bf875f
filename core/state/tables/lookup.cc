#include "core/state/tables/lookup.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"

namespace paceline {

absl::StatusOr<Lookup> Lookup::Read(const pb::Lookup& message, const pb::Declaration& declaration,
                                    const Layout& layout) {
  Lookup lookup;
  for (const pb::Lookup::List& wanted : message.lists()) {
    const auto table = std::ranges::lower_bound(layout.tables(), wanted.tensor());
    if (table == layout.tables().end() || *table != wanted.tensor() ||
        wanted.ids().size() % sizeof(uint64_t) != 0) {
      return absl::InvalidArgumentError("a lookup is malformed");
    }
    const pb::TensorInfo& info = InfoOf(declaration, *table);
    List& list = lookup.lists.emplace_back();
    list.table = table - layout.tables().begin();
    list.width = Width(info);
    list.ids.resize(wanted.ids().size() / sizeof(uint64_t));
    wanted.ids().copy(reinterpret_cast<char*>(list.ids.data()), wanted.ids().size());
    RETURN_IF_ERROR(CheckIds(info, list.ids));
    lookup.floats += list.ids.size() * list.width;
  }
  if (lookup.floats > kMaxLookupFloats || message.offset() > kMaxLookupFloats - lookup.floats) {
    return absl::InvalidArgumentError(
        fmt::format("a lookup asks for over {} floats", kMaxLookupFloats));
  }
  return lookup;
}

absl::Status CheckIds(const pb::TensorInfo& table, std::span<const uint64_t> ids) {
  if (IsKeyed(table)) return absl::OkStatus();
  const uint64_t rows = table.shape(0);
  const auto beyond = std::ranges::find_if(ids, [rows](uint64_t id) { return id >= rows; });
  if (beyond == ids.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format("id {} is out of range for {}, which has {} rows",
                                                static_cast<int64_t>(*beyond), table.name(), rows));
}

}  // namespace paceline
