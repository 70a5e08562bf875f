#include "core/state/tensor_records.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/model/contents.h"

namespace paceline {
namespace {

constexpr const char* kMisfit = "a record does not fit its tensor";

bool Fits(uint64_t tensor, uint64_t array, uint64_t bytes, const Layout& layout, uint32_t arrays) {
  const bool is_own = array == kOwnStateArray || array == kStorageArray;
  if (tensor >= layout.tensors().size()) return tensor == kNoTensor && is_own;
  const Range floats = layout.tensors()[tensor];
  if (is_own) return layout.own().Contains(floats);
  if (array == 0) return floats.end <= layout.own().end && bytes == floats.bytes();
  if (floats.end > layout.served().end) return false;
  if (array == kGradientArray) return bytes == floats.bytes();
  return array < arrays && (bytes == 0 || bytes == floats.bytes());
}

std::array<uint64_t, 4> HeadAt(const std::byte* bytes) {
  std::array<uint64_t, 4> head{};
  std::memcpy(head.data(), bytes, sizeof head);
  return head;
}

uint64_t Padded(uint64_t bytes) {
  return (bytes + kRecordUnitBytes - 1) / kRecordUnitBytes * kRecordUnitBytes;
}

}  // namespace

void OwnStateFilter::Copy(std::span<const std::byte> next, std::byte* out) {
  while (!next.empty()) {
    const bool is_head = left_ == 0;
    const size_t count = std::min<uint64_t>(is_head ? kRecordUnitBytes : left_, next.size());
    if (is_head || keeps_) std::memcpy(out, next.data(), count);
    if (!is_head) {
      left_ -= count;
    } else if (count == kRecordUnitBytes) {
      const auto [tensor, array, updates, size] = HeadAt(next.data());
      keeps_ = tensor >= layout_.tensors().size() || array == kStorageArray ||
               held_.Contains(layout_.tensors()[tensor]);
      left_ = Padded(size);
    }
    next = next.subspan(count);
    out += count;
  }
}

absl::StatusOr<std::vector<TensorRecord>> SplitRecords(Slice bytes) {
  if (bytes.size() % kRecordUnitBytes != 0) {
    return absl::InvalidArgumentError("its records of tensors are cut short");
  }
  std::vector<TensorRecord> records;
  while (!bytes.empty()) {
    const auto [tensor, array, updates, size] = HeadAt(bytes.bytes().data());
    if (size > bytes.size() - kRecordUnitBytes || std::max(tensor, array) > kNoTensor) {
      return absl::InvalidArgumentError(kMisfit);
    }
    const size_t end = kRecordUnitBytes + Padded(size);
    records.push_back({static_cast<uint32_t>(tensor), static_cast<uint32_t>(array), updates,
                       bytes.Sub(kRecordUnitBytes, size), bytes.Sub(0, end)});
    bytes = bytes.Sub(end, bytes.size() - end);
  }
  return records;
}

absl::StatusOr<std::vector<TensorRecord>> ReadRecords(Slice bytes, const Layout& layout,
                                                      uint32_t arrays) {
  auto records = SplitRecords(std::move(bytes));
  const auto fits = [&](const TensorRecord& each) {
    return Fits(each.tensor, each.array, each.data.size(), layout, arrays);
  };
  if (!records.ok() || std::ranges::all_of(*records, fits)) return records;
  return absl::InvalidArgumentError(kMisfit);
}

}  // namespace paceline
