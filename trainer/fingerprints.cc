#include "trainer/fingerprints.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <numeric>

#include "trainer/wire.h"

namespace paceline::trainer {
namespace {

constexpr std::array<uint64_t, PACELINE_C64 + 1> kDtypeBytes = {4, 8, 2, 2, 8, 4, 2, 1, 1, 1, 8};

// Math libraries choose their kernels by it. Arm's have a part number in place of a name.
const std::string& Processor() {
  static const std::string kName = [] {
    std::ifstream file("/proc/cpuinfo");
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("model name") || line.starts_with("CPU part")) {
        return line.substr(std::min(line.find(':') + 2, line.size()));
      }
    }
    return std::string("an unknown processor");
  }();
  return kName;
}

// The program may use one without the device library.
bool HasLoadedCuda() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver != nullptr && dlclose(driver) == 0;
}

}  // namespace

void Fingerprints::Declare(const paceline_declaration& declaration,
                           std::span<const uint64_t> offsets) {
  for (uint32_t i = 0; i < declaration.tensor_count; ++i) {
    const paceline_tensor& tensor = declaration.tensors[i];
    const bool trained = tensor.kind == PACELINE_PARAMETER;
    const uint64_t bytes =
        std::accumulate(tensor.shape, tensor.shape + tensor.rank,
                        trained ? sizeof(float) : kDtypeBytes.at(tensor.dtype), std::multiplies());
    tensors_.push_back({tensor.kind, offsets[i], bytes,
                        trained && declaration.resident != 0 &&
                            declaration.groups[tensor.group].algorithm == PACELINE_OWN});
  }
}

std::string Fingerprints::Encode(const paceline_outcome& outcome, const float* output,
                                 const Tables& tables, Gpu* gpu, uint64_t age) const {
  Fingerprinter fingerprinter(tensors_.size(), outcome.weight);
  if (outcome.weight > 0) {
    AddHosted(outcome, output, fingerprinter);
    if (gpu != nullptr) gpu->AddResident(outcome.absent, fingerprinter);
    tables.Fingerprint(fingerprinter);
  }
  std::string platform = Processor();
  if (outcome.platform != nullptr) platform.append(" with ").append(outcome.platform);
  return EncodeFingerprint(
      fingerprinter, outcome, platform,
      /*inexact=*/outcome.deterministic == 0 && (gpu != nullptr || HasLoadedCuda()), age);
}

void Fingerprints::AddHosted(const paceline_outcome& outcome, const float* output,
                             Fingerprinter& fingerprinter) const {
  for (uint32_t i = 0; i < tensors_.size(); ++i) {
    if (outcome.absent != nullptr && outcome.absent[i] != 0) continue;
    const auto [kind, offset, bytes, resident] = tensors_[i];
    if (kind == PACELINE_PARAMETER && !resident) {
      fingerprinter.AddGradient(i, 0, {output + offset, bytes / sizeof(float)});
    } else if (kind == PACELINE_BUFFER) {
      fingerprinter.AddBuffer(i, {reinterpret_cast<const std::byte*>(output + offset), bytes});
    }
  }
}

}  // namespace paceline::trainer
