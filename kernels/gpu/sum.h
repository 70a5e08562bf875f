// The kernel of Sum. A block takes a segment, and each thread some of its packs.
//
// Only memory should limit it. So a thread asks for up to eight vectors before it uses any: one of
// each of eight terms, or more of each of fewer. And it keeps the tree in registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/gpu/flushed.h"
#include "kernels/gpu/launches.h"
#include "kernels/gpu/pack.h"

namespace paceline::kernels::gpu {

inline constexpr uint32_t kMicroBatchBits = 12;
inline constexpr uint32_t kMaxSumTerms = 1U << kMicroBatchBits;

// Adds leaves from left to right, as a binary counter carries. At each level, at most one finished
// subtree waits for its right sibling.
template <size_t kSize, uint32_t kLevels>
class SumTree {
 public:
  // `meeting` is the level at which this leaf's branch meets the next one's, and above all
  // others for the last leaf, which then becomes the sum.
  PACELINE_PORTABLE void Add(Pack<float, kSize>& leaf, uint32_t meeting) {
    Climb<0>(leaf, meeting);
  }

 private:
  // As a loop that ends early, this would index `waiting_` by a variable.
  template <uint32_t kLevel>
  PACELINE_PORTABLE void Climb(Pack<float, kSize>& sum, uint32_t meeting) {
    if constexpr (kLevel < kLevels) {
      constexpr uint32_t kBit = 1U << kLevel;
      if (meeting == kLevel) {
        waiting_[kLevel] = sum;
        occupied_ = (occupied_ & -kBit) | kBit;
        return;
      }
      if ((occupied_ & kBit) != 0) {
        PACELINE_UNROLL
        for (size_t i = 0; i < kSize; ++i) sum[i] = FlushedSum(waiting_[kLevel][i], sum[i]);
      }
      Climb<kLevel + 1>(sum, meeting);
    }
  }

  // Zeroing these would cost a device as much as the additions do.
  std::array<Pack<float, kSize>, kLevels> waiting_;
  uint32_t occupied_ = 0;
};

// The tree of up to 32 ranks.
inline constexpr uint32_t kFewLevels = 5;

template <uint32_t kMaxTerms, uint32_t kLevels = kMaxTerms - 1>
class SumKernel {
 public:
  static constexpr uint32_t kThreads = 128;

  explicit SumKernel(const Sum& sum) : sum_(sum) {}

  PACELINE_PORTABLE uint64_t blocks() const { return sum_.segment_count; }

  PACELINE_PORTABLE void operator()(uint64_t block, uint32_t thread) const {
    const Segment segment = sum_.segments[block];
    float* const out = sum_.out.values + (segment.begin - sum_.out.origin);
    const Cut<kPack, uint32_t> cut(out, segment.count);
    if (thread >= cut.packs && thread >= cut.edges) return;

    // If there can be only one batch, it serves for all of the thread's packs.
    const Batch only = kOneBatch && sum_.term_count > 0 ? ReadBatch(segment, 0) : Batch{};
    for (uint32_t first = thread; first < cut.packs; first += kThreads * kPacksAtOnce) {
      // Past the segment's end, a thread does its first pack over again, which spares a branch.
      std::array<uint32_t, kPacksAtOnce> offsets;
      PACELINE_UNROLL
      for (uint32_t i = 0; i < kPacksAtOnce; ++i) {
        const uint32_t pack = first + i * kThreads;
        offsets[i] = cut.PackAt(pack < cut.packs ? pack : first);
      }
      SumPacks<kPack>(segment, only, offsets, out);
    }
    if (thread < cut.edges) SumPacks<1>(segment, only, std::array{cut.EdgeAt(thread)}, out);
  }

 private:
  static constexpr uint32_t kPack = kPerVector<float>;
  static constexpr uint32_t kLoadsInFlight = 8;
  static constexpr bool kOneBatch = kMaxTerms <= kLoadsInFlight;
  // Two packs share the cost of reading each batch, unless a tall tree leaves too few registers.
  static constexpr uint32_t kBatchTerms = kOneBatch ? kMaxTerms : kLevels <= kFewLevels ? 4 : 6;
  static constexpr uint32_t kPacksAtOnce = kLoadsInFlight / kBatchTerms;

  // Terms that are loaded together, as they bear on one segment.
  struct Batch {
    uint32_t size;
    std::array<const float*, kBatchTerms> gradients;  // Null where a term drops out.
    std::array<float, kBatchTerms> factors;
    std::array<uint32_t, kBatchTerms> meetings;
  };

  // Has no branch, so that its loads overlap: past the last term, it reads that one again.
  PACELINE_PORTABLE Batch ReadBatch(const Segment& segment, uint32_t first) const {
    const float* factors = sum_.factors + uint64_t{segment.tensor} * sum_.term_count;
    const uint32_t last = sum_.term_count - 1;
    Batch batch = {.size = sum_.term_count - first};
    // Two neighbours fork at the highest bit in which their numbers differ.
    std::array<uint32_t, kBatchTerms> forks;
    uint32_t levels = kOneBatch ? 0 : sum_.micro_batch_bits;
    PACELINE_UNROLL
    for (uint32_t k = 0; k < kBatchTerms; ++k) {
      const uint32_t index = std::min(first + k, last);
      const Term term = sum_.terms[index];
      const uint64_t begin = segment.begin - term.gradient.origin;
      const bool drops = factors[index] == 0 || k >= batch.size;
      // A term drops out by becoming -0, the one number whose addition changes no other.
      batch.factors[k] = drops ? -0.0F : Flush(factors[index]);
      batch.gradients[k] = drops ? nullptr : term.gradient.values + begin;
      const uint32_t next = sum_.terms[std::min(index + 1, last)].micro_batch;
      forks[k] = uint64_t{0x8000'0000} >> LeadingZeros(term.micro_batch ^ next);
      levels |= forks[k];
    }
    // Only bits at which something forks count as levels, so few terms need few. After the last
    // term there is no fork, which counts them all.
    PACELINE_UNROLL
    for (uint32_t k = 0; k < kBatchTerms; ++k) {
      batch.meetings[k] = CountOnes(levels & (forks[k] - 1));
    }
    return batch;
  }

  // Reads all that it needs before it writes, since `out` may be a term.
  template <size_t kSize, size_t kPacks>
  PACELINE_PORTABLE void SumPacks(const Segment& segment, const Batch& only,
                                  const std::array<uint32_t, kPacks>& offsets, float* out) const {
    using Floats = Pack<float, kSize * kPacks>;
    SumTree<kSize * kPacks, kLevels> tree;
    Floats sum = {};
    bool has_terms = false;
    for (uint32_t first = 0; first < kMaxTerms && first < sum_.term_count; first += kBatchTerms) {
      const Batch batch = kOneBatch ? only : ReadBatch(segment, first);
      std::array<Floats, kBatchTerms> gradients = {};
      PACELINE_UNROLL
      for (uint32_t k = 0; k < kBatchTerms; ++k) {
        if (batch.gradients[k] == nullptr) continue;
        gradients[k] = LoadPacks<kSize>(batch.gradients[k], offsets);
        has_terms = true;
      }
      PACELINE_UNROLL
      for (uint32_t k = 0; k < kBatchTerms; ++k) {
        if (k >= batch.size) break;
        PACELINE_UNROLL
        for (size_t i = 0; i < sum.size(); ++i) {
          sum[i] = FlushedProduct(batch.factors[k], Flush(gradients[k][i]));
        }
        tree.Add(sum, batch.meetings[k]);
      }
    }
    const float scale = Flush(sum_.scale);
    PACELINE_UNROLL
    for (size_t p = 0; p < kPacks; ++p) {
      Pack<float, kSize> pack;
      PACELINE_UNROLL
      for (size_t i = 0; i < kSize; ++i) {
        pack[i] = has_terms ? FlushedProduct(scale, sum[p * kSize + i]) : 0;
      }
      Store(pack, out + offsets[p]);
    }
  }

  template <size_t kSize, size_t kPacks>
  PACELINE_PORTABLE static Pack<float, kSize * kPacks> LoadPacks(
      const float* from, const std::array<uint32_t, kPacks>& offsets) {
    Pack<float, kSize * kPacks> all;
    PACELINE_UNROLL
    for (size_t p = 0; p < kPacks; ++p) {
      const Pack<float, kSize> pack = Load<kSize>(from + offsets[p]);
      PACELINE_UNROLL
      for (size_t i = 0; i < kSize; ++i) all[p * kSize + i] = pack[i];
    }
    return all;
  }

  Sum sum_;
};

}  // namespace paceline::kernels::gpu
