#include "trainer/device/collective/testing/example.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "kernels/mean.h"

namespace paceline::device {
namespace {

constexpr uint64_t kBlock = 4096;

bool Counts(const Reduction::Share& share, uint64_t tensor) {
  return share.weight != 0 && !std::ranges::binary_search(share.absent, tensor);
}

// Of either sign and over 16 powers of two, so that any other order of adding shows.
void Fill(float* values, uint64_t count, uint64_t state) {
  for (uint64_t i = 0; i < count; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    values[i] = std::bit_cast<float>(static_cast<uint32_t>(state >> 32 & 0x87ff'ffff) | 112U << 23);
  }
}

}  // namespace

std::vector<Range> RandomTensors(Random& random, size_t count) {
  constexpr std::array<uint64_t, 6> kMostFloats = {0, 1, 9, 700, kBlock, 4 * kBlock};
  constexpr std::array<uint64_t, 6> kGaps = {0, 0, 1, 15, kBlock - 1, 2 * kBlock + 3};
  std::vector<Range> tensors;
  for (uint64_t end = 0; tensors.size() < count;) {
    const uint64_t begin = end + kGaps[random() % kGaps.size()];
    const uint64_t most = kMostFloats[random() % kMostFloats.size()];
    end = begin + (random() % 2 == 0 ? most : random() % (most + 1));
    tensors.push_back({begin, end});
  }
  std::ranges::shuffle(tensors, random);
  return tensors;
}

Shares RandomShares(Random& random, uint32_t micro_batches, uint32_t ranks, size_t tensors) {
  const uint64_t usual_run = 1 + random() % 6;
  Shares shares(micro_batches);
  uint32_t rank = random() % ranks;
  for (Reduction::Share& share : shares) {
    if (random() % usual_run == 0) rank = random() % ranks;
    share.rank = rank;
    share.weight = random() % 5 == 0 ? 0 : static_cast<float>(1 + random() % 1000) / 7;
    for (uint64_t tensor = 0; tensor < tensors; ++tensor) {
      if (random() % 4 == 0) share.absent.push_back(tensor);
    }
  }
  return shares;
}

Shares DealtShares(uint32_t micro_batches, uint32_t ranks, uint32_t run) {
  Shares shares(micro_batches);
  for (uint32_t i = 0; i < micro_batches; ++i) shares[i] = {i / run % ranks, 3.0F + i};
  return shares;
}

Example::Example(std::vector<Range> all_tensors, Shares all_shares, uint64_t seed)
    : tensors(std::move(all_tensors)), shares(std::move(all_shares)) {
  uint64_t floats = 1;
  for (const Range& tensor : tensors) floats = std::max(floats, tensor.end);
  mean.resize(floats);
  Random random(seed);
  for (const Reduction::Share& share : shares) {
    float* gradient = gradients.emplace_back(floats, NAN).data();
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (Counts(share, i)) Fill(gradient + tensors[i].begin, tensors[i].size(), random());
    }
  }
  ComputeMean();
}

void Example::ComputeMean() {
  double total_weight = 0;
  for (const Reduction::Share& share : shares) total_weight += share.weight;
  squares = {};
  finite = true;
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    for (auto [begin, end] = tensors[tensor]; begin < end; begin += kBlock - begin % kBlock) {
      std::vector<kernels::Term> terms;
      for (uint32_t i = 0; i < shares.size(); ++i) {
        if (Counts(shares[i], tensor)) terms.push_back({i, shares[i].weight, &gradients[i][begin]});
      }
      if (terms.empty()) break;
      const uint64_t count = std::min(kBlock - begin % kBlock, end - begin);
      const double sum = kernels::MeanAndSquares({terms, total_weight}, count, &mean[begin]);
      finite = finite && std::isfinite(sum);
      if (finite) squares.Add(sum);
    }
  }
}

}  // namespace paceline::device
