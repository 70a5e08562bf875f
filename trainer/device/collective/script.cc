#include "trainer/device/collective/script.h"

#include <map>
#include <utility>

namespace paceline::device {
namespace {

namespace gpu = kernels::gpu;

float ScaleOf(const Reduction& reduction) {
  double total = 0;
  for (const Reduction::Share& share : reduction.shares) total += share.weight;
  return total == 0 ? 1 : static_cast<float>(1 / total);
}

// The nth transfer with each peer goes in the nth exchange, where that peer has it too.
std::vector<Transfers> OneAPeer(const Transfers& all) {
  std::vector<Transfers> exchanges;
  for (const auto direction : {&Transfers::sends, &Transfers::receives}) {
    std::map<uint32_t, size_t> counts;
    for (const Transport::Transfer& transfer : all.*direction) {
      const size_t number = counts[transfer.peer]++;
      if (number == exchanges.size()) exchanges.emplace_back();
      (exchanges[number].*direction).push_back(transfer);
    }
  }
  return exchanges;
}

// The terms of a sum, with their factors, which are the same for all blocks.
struct Addends {
  std::vector<Subtree> subtrees;
  const float* factors = nullptr;
};

class Writer {
 public:
  Writer(const Reduction& reduction, const Blocks& blocks, const Arrays& arrays, Tables& tables)
      : reduction_(reduction),
        blocks_(blocks),
        arrays_(arrays),
        tables_(tables),
        scale_(ScaleOf(reduction)) {}

  Script Ordered(const Schedule& schedule) {
    // For its own blocks a rank reads its micro-batches where they lie, which saves a pass.
    std::vector<Subtree> all;
    std::vector<Addends> held;
    for (const Subtree& subtree : schedule.subtrees()) {
      if (subtree.rank != reduction_.rank) {
        all.push_back(subtree);
        continue;
      }
      std::vector<Subtree> leaves = HeldLeaves(subtree.micro_batches);
      all.insert(all.end(), leaves.begin(), leaves.end());
      if (reduction_.ranks == 1) continue;
      // A lone leaf travels as it is, and its owner applies the weight.
      held.push_back(leaves.size() > 1 ? Weigh(std::move(leaves)) : Addends{std::move(leaves)});
    }
    const Addends whole = Weigh(std::move(all));

    Script script;
    for (const Schedule::Round& planned : schedule.rounds()) {
      Script::Round& round = AddRound(schedule, planned, script);
      free_scratch_ = arrays_.scratch;
      Transfers scatter;
      for (uint32_t owner = 0; owner < reduction_.ranks; ++owner) {
        for (const Stretch& stretch : blocks_.StretchesOf(schedule.Owned(owner, planned))) {
          if (owner == reduction_.rank) {
            round.sums.push_back(Receive(whole, stretch, scatter));
          } else {
            for (const Addends& leaves : held) Send(leaves, stretch, owner, round, scatter);
          }
        }
      }
      round.scatter = OneAPeer(scatter);
      round.gather = OneAPeer(Gather(schedule, planned));
    }
    return script;
  }

  gpu::Sum Folded() {
    const Addends leaves = Weigh(HeldLeaves({0, reduction_.shares.size()}));
    return SumOf(leaves, InPlace(leaves), blocks_.SegmentsOf({0, blocks_.count()}), /*scale=*/1,
                 {arrays_.mean});
  }

  Script Unordered(const Schedule& schedule) {
    const Addends leaves = Weigh(HeldLeaves({0, reduction_.shares.size()}));
    Script script;
    for (const Schedule::Round& planned : schedule.rounds()) {
      Script::Round& round = AddRound(schedule, planned, script);
      round.sums = {SumOf(leaves, InPlace(leaves), blocks_.SegmentsOf(planned.blocks), scale_,
                          {arrays_.mean})};
      for (const Stretch& stretch : blocks_.StretchesOf(planned.blocks)) {
        round.all_reduces.emplace_back(arrays_.mean + stretch.floats.begin, stretch.floats.size());
      }
    }
    return script;
  }

 private:
  Script::Round& AddRound(const Schedule& schedule, const Schedule::Round& planned,
                          Script& script) const {
    const Range owned = blocks_.SegmentsOf(schedule.Owned(reduction_.rank, planned));
    const size_t done = script.squares.size();
    script.squares = {arrays_.squares, done + owned.size()};
    Script::Round& round = script.rounds.emplace_back();
    round.bucket = planned.bucket;
    round.squares = {
        arrays_.segments + owned.begin, owned.size(), {arrays_.mean}, arrays_.squares + done};
    return round;
  }

  // A subtree that has been folded is one leaf.
  [[nodiscard]] std::vector<Subtree> HeldLeaves(Range micro_batches) const {
    std::vector<Subtree> leaves;
    for (uint64_t i = micro_batches.begin; i < micro_batches.end; ++i) {
      if (reduction_.shares[i].rank != reduction_.rank) continue;
      const float* gradient = arrays_.gradients[i];
      if (!leaves.empty() && gradient != nullptr && gradient == arrays_.gradients[i - 1]) {
        ++leaves.back().micro_batches.end;
      } else {
        leaves.push_back({reduction_.rank, {i, i + 1}});
      }
    }
    return leaves;
  }

  // A sum has its weights in it already. What has no gradient for a tensor gets the factor 0.
  Addends Weigh(std::vector<Subtree> subtrees) {
    std::vector<float> factors(blocks_.tensors() * subtrees.size());
    for (size_t term = 0; term < subtrees.size(); ++term) {
      const Range leaves = subtrees[term].micro_batches;
      for (const auto& share : std::span(reduction_.shares).subspan(leaves.begin, leaves.size())) {
        if (share.weight == 0) continue;
        auto absent = share.absent.begin();
        for (uint64_t tensor = 0; tensor < blocks_.tensors(); ++tensor) {
          while (absent != share.absent.end() && *absent < tensor) ++absent;
          if (absent != share.absent.end() && *absent == tensor) continue;
          factors[tensor * subtrees.size() + term] = leaves.size() == 1 ? share.weight : 1;
        }
      }
    }
    return {std::move(subtrees), tables_.Add<float>(factors)};
  }

  // Those of other ranks are left without a gradient.
  [[nodiscard]] std::vector<gpu::Term> InPlace(const Addends& addends) const {
    std::vector<gpu::Term> terms;
    terms.reserve(addends.subtrees.size());
    for (const Subtree& subtree : addends.subtrees) {
      const auto first = static_cast<uint32_t>(subtree.micro_batches.begin);
      terms.push_back({first, {arrays_.gradients[first]}});
    }
    return terms;
  }

  gpu::Sum SumOf(const Addends& addends, std::span<const gpu::Term> terms, Range segments,
                 float scale, gpu::Window<float> out) {
    uint32_t bits = 0;
    for (const gpu::Term& term : terms) bits |= term.micro_batch;
    return {.segments = arrays_.segments + segments.begin,
            .segment_count = segments.size(),
            .terms = tables_.Add(terms),
            .term_count = static_cast<uint32_t>(terms.size()),
            .factors = addends.factors,
            .scale = scale,
            .out = out,
            .micro_batch_bits = bits};
  }

  // Whole blocks, so that it is aligned as the flat arrays are.
  gpu::Window<float> ScratchFor(const Stretch& stretch) {
    return {std::exchange(free_scratch_, free_scratch_ + stretch.room.size()), stretch.room.begin};
  }

  static Transport::Transfer TransferOf(uint32_t peer, gpu::Window<float> window,
                                        const Stretch& stretch) {
    return {peer, window.values + (stretch.floats.begin - window.origin), stretch.floats.bytes()};
  }

  void Send(const Addends& leaves, const Stretch& stretch, uint32_t owner, Script::Round& round,
            Transfers& scatter) {
    const std::vector<gpu::Term> terms = InPlace(leaves);
    gpu::Window<float> from{const_cast<float*>(terms[0].gradient.values)};
    if (terms.size() > 1) {
      from = ScratchFor(stretch);
      round.subtree_sums.push_back(SumOf(leaves, terms, stretch.segments, /*scale=*/1, from));
    }
    scatter.sends.push_back(TransferOf(owner, from, stretch));
  }

  // Returns the sum of what arrives and what is here.
  gpu::Sum Receive(const Addends& whole, const Stretch& stretch, Transfers& scatter) {
    std::vector<gpu::Term> terms = InPlace(whole);
    for (size_t i = 0; i < terms.size(); ++i) {
      const uint32_t holder = whole.subtrees[i].rank;
      if (holder == reduction_.rank) continue;
      const gpu::Window<float> to = ScratchFor(stretch);
      scatter.receives.push_back(TransferOf(holder, to, stretch));
      terms[i].gradient = {to.values, to.origin};
    }
    return SumOf(whole, terms, stretch.segments, scale_, {arrays_.mean});
  }

  [[nodiscard]] Transfers Gather(const Schedule& schedule, const Schedule::Round& round) const {
    Transfers gather;
    const std::vector<Stretch> own = blocks_.StretchesOf(schedule.Owned(reduction_.rank, round));
    for (uint32_t peer = 0; peer < reduction_.ranks; ++peer) {
      if (peer == reduction_.rank) continue;
      for (const Stretch& stretch : own) {
        gather.sends.push_back(TransferOf(peer, {arrays_.mean}, stretch));
      }
      for (const Stretch& stretch : blocks_.StretchesOf(schedule.Owned(peer, round))) {
        gather.receives.push_back(TransferOf(peer, {arrays_.mean}, stretch));
      }
    }
    return gather;
  }

  const Reduction& reduction_;
  const Blocks& blocks_;
  const Arrays& arrays_;
  Tables& tables_;
  const float scale_;
  float* free_scratch_ = nullptr;
};

}  // namespace

Script WriteScript(const Reduction& reduction, const Blocks& blocks, const Schedule& schedule,
                   const Arrays& arrays, Tables& tables) {
  return Writer(reduction, blocks, arrays, tables).Ordered(schedule);
}

std::vector<Transfers> WriteSlotExchanges(const Reduction& reduction, const PreviewArrays& arrays) {
  Transfers all;
  const size_t count = arrays.slot_bytes > 0 ? reduction.shares.size() : 0;
  for (size_t begin = 0, end = 0; begin < count; begin = end) {
    const uint32_t holder = reduction.shares[begin].rank;
    while (end < count && reduction.shares[end].rank == holder) ++end;
    void* data = static_cast<std::byte*>(arrays.slots) + begin * arrays.slot_bytes;
    const uint64_t bytes = (end - begin) * arrays.slot_bytes;
    if (holder != reduction.rank) all.receives.push_back({holder, data, bytes});
    for (uint32_t peer = 0; peer < reduction.ranks && holder == reduction.rank; ++peer) {
      if (peer != holder) all.sends.push_back({peer, data, bytes});
    }
  }
  return OneAPeer(all);
}

gpu::Sum WriteFold(const Reduction& reduction, const Blocks& blocks, const Arrays& arrays,
                   Tables& tables) {
  return Writer(reduction, blocks, arrays, tables).Folded();
}

Script WriteUnorderedScript(const Reduction& reduction, const Blocks& blocks,
                            const Schedule& schedule, const Arrays& arrays, Tables& tables) {
  return Writer(reduction, blocks, arrays, tables).Unordered(schedule);
}

}  // namespace paceline::device
