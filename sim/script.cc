#include "sim/script.h"

#include <fmt/core.h>

#include <charconv>

namespace paceline::sim {

Script::Script(uint64_t key, uint64_t least_batch, uint64_t longest_loop, bool heeds_results)
    : random_(key),
      least_batch_(least_batch),
      longest_loop_(longest_loop),
      heeds_results_(heeds_results),
      stages_(random_.Between(1, 8)) {
  DrawData();
  Choose(/*may_stop=*/false);
}

void Script::Proceed(std::string_view result) {
  const bool call = stage_.kind() == pb::Stage::KIND_ONCE;
  if (call) {
    random_ = Random(Draw(random_.Bits(), heeds_results_ ? DigestOf(result) : 0));
  } else {
    const uint64_t round_up = data_.drop_last() ? 0 : data_.batch_size() - 1;
    const uint64_t batches = (data_.data_size() + round_up) / data_.batch_size();
    const uint64_t next = data_.batch() + stage_.steps();
    data_.set_step(data_.step() + stage_.steps());
    data_.set_epoch(data_.epoch() + next / batches);
    data_.set_batch(next % batches);
  }
  ++index_;
  Choose(/*may_stop=*/call);
}

std::string Script::ResultOf(uint64_t digest, uint64_t caller) {
  return fmt::format("{:016x} by {}", digest, caller);
}

uint64_t Script::DigestOf(std::string_view result) {
  uint64_t digest = 0;
  std::from_chars(result.data(), result.data() + result.size(), digest, /*base=*/16);
  return digest;
}

void Script::Choose(bool may_stop) {
  stage_.Clear();
  stage_.set_step(data_.step());
  const bool stops = index_ >= stages_ || (may_stop && random_.Chance(0.15));
  if (stops && data_.step() > 0) return stage_.set_kind(pb::Stage::KIND_END);
  if (random_.Chance(index_ == 0 ? 0.15 : 0.45)) return stage_.set_kind(pb::Stage::KIND_ONCE);
  if (random_.Chance(0.5)) DrawData();
  stage_ = data_;
  stage_.set_steps(random_.Between(1, longest_loop_));
}

void Script::DrawData() {
  if (data_.batch() > 0) data_.set_epoch(data_.epoch() + 1);
  data_.set_batch(0);
  data_.set_batch_size(random_.Between(least_batch_, least_batch_ + 16));
  data_.set_data_size(random_.Between(1, 5 * data_.batch_size()));
  data_.set_drop_last(data_.data_size() >= data_.batch_size() && random_.Chance(0.2));
  data_.set_shuffle(random_.Chance(0.7));
}

}  // namespace paceline::sim
