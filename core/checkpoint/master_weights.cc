#include "core/checkpoint/master_weights.h"

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "kernels/bf16.h"

namespace paceline {
namespace {

constexpr size_t kHalfBytes = 2;

class NarrowedFile final : public ReadOnlyFile {
 public:
  NarrowedFile(pb::TensorInfo::Dtype dtype, std::shared_ptr<File> floats)
      : dtype_(dtype), floats_(std::move(floats)) {}

  [[nodiscard]] const std::string& path() const override { return floats_->path(); }
  [[nodiscard]] uint64_t size() const override { return floats_->size() / 2; }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    std::vector<float> values(out.size() / kHalfBytes);
    RETURN_IF_ERROR(floats_->Read(2 * offset, std::as_writable_bytes(std::span(values))));
    if (dtype_ == pb::TensorInfo::DTYPE_BF16) {
      kernels::NarrowToBf16(values.data(), values.size(), out.data());
      return absl::OkStatus();
    }
    for (size_t i = 0; i < values.size(); ++i) {
      const auto half = static_cast<_Float16>(values[i]);
      std::memcpy(&out[i * kHalfBytes], &half, kHalfBytes);
    }
    return absl::OkStatus();
  }

 private:
  pb::TensorInfo::Dtype dtype_;
  std::shared_ptr<File> floats_;
};

}  // namespace

void Widen(pb::TensorInfo::Dtype dtype, std::span<const std::byte> values, float* out) {
  if (dtype == pb::TensorInfo::DTYPE_BF16) {
    kernels::WidenFromBf16(values.data(), values.size() / kHalfBytes, out);
  } else if (dtype == pb::TensorInfo::DTYPE_F16) {
    for (size_t i = 0; i < values.size() / kHalfBytes; ++i) {
      _Float16 half = 0;
      std::memcpy(&half, &values[i * kHalfBytes], kHalfBytes);
      out[i] = half;
    }
  } else {
    std::memcpy(out, values.data(), values.size());
  }
}

std::shared_ptr<File> Narrowed(pb::TensorInfo::Dtype dtype, std::shared_ptr<File> floats) {
  return std::make_shared<NarrowedFile>(dtype, std::move(floats));
}

}  // namespace paceline
