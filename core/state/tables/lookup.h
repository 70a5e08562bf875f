// Reads a request for rows, which are answered list after list.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/layout.h"
#include "proto/protocol.pb.h"

namespace paceline {

// Of one answer, and of the trainer's buffer that it goes to.
inline constexpr uint64_t kMaxLookupFloats = 1 << 26;

struct Lookup {
  struct List {
    uint32_t table = 0;
    uint64_t width = 0;
    std::vector<uint64_t> ids;
  };

  // Fails, naming the table and the id, if one is out of range.
  static absl::StatusOr<Lookup> Read(const pb::Lookup& message, const pb::Declaration& declaration,
                                     const Layout& layout);

  std::vector<List> lists;
  uint64_t floats = 0;  // Of the answer.
};

absl::Status CheckIds(const pb::TensorInfo& table, std::span<const uint64_t> ids);

}  // namespace paceline
