// A shard's part in the optimizer calls of replicas.
#include <algorithm>
#include <utility>

#include "core/model/contents.h"
#include "core/model/declaration.h"
#include "core/runtime/work.h"
#include "core/state/shard.h"
#include "kernels/optimizer.h"

namespace paceline {

bool Shard::Call(const pb::OptimizerCall& call, std::span<const TensorRecord> amendments) {
  FinishCall();
  if (call.step() != step_ || call.number() > calls_ + 1 || applying()) return false;
  if (call.number() <= calls_) return true;
  means_[1].clear();

  std::vector<Slice> gradients(updates_.size());
  uint64_t bytes = 0;
  for (const TensorRecord& record : amendments) {
    bytes += record.data.size();
    if (record.array == kGradientArray) gradients[record.tensor] = record.data;
    if (record.array > 0 && record.array < arrays_.size()) updates_[record.tensor] = record.updates;
  }
  std::vector<bool> stepped(updates_.size());
  for (const uint32_t tensor : call.tensors()) {
    const bool is_own = IsOwn(GroupOf(declaration_.groups(), InfoOf(declaration_, tensor)));
    stepped[tensor] =
        is_own || !gradients[tensor].empty() || (!updated_.empty() && updated_[tensor]);
    if (stepped[tensor]) ++updates_[tensor];
    if (is_own) own_states_.OnStepped();
  }

  kernels::Clip clip{.scale = call.scale()};
  if (call.limit() > 0) clip.limit = call.limit();
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (tables_[i] && stepped[layout_.tables()[i]]) {
      UpdateTable(i, call.groups(), clip, Step{step_ - 1});
    }
  }
  const RangeSet changed =
      layout_.Select([&](const Segment& each) { return stepped[each.tensor]; }) & range();
  outdated_ = changed - held_;
  const RangeSet updating = changed & held_ & layout_.served();
  bytes += arrays_.size() * updating.bytes();
  calling_.Start(
      bytes, [=, this, held = held_, records = std::vector(amendments.begin(), amendments.end())] {
        for (const TensorRecord& record : records) Amend(record, held);
        for (const Range run : updating) {
          for (const Segment& segment : layout_.SegmentsIn(run)) {
            const pb::Hyperparameters& group =
                GroupOf(call.groups(), InfoOf(declaration_, segment.tensor));
            const Range floats = segment.floats.Intersect(run);
            const Slice& amended = gradients[segment.tensor];
            for (const Floats& mean : amended.empty()
                                          ? MeanIn(step_, floats)
                                          : std::vector<Floats>{{segment.floats, amended}}) {
              ForEachStride(mean.range.Intersect(floats), [&](Range part) {
                const kernels::Term term{.gradient = mean.values.floats() +
                                                     (part.begin - mean.range.begin)};
                Optimize(segment.tensor, part, group, {.terms = {&term, 1}}, clip);
              });
            }
          }
        }
      });
  return FinishCall();
}

bool Shard::FinishCall() {
  if (calling_.Take()) {
    ++calls_;
    stale_ |= std::exchange(outdated_, {});
  }
  return !calling();
}

std::vector<Floats> Shard::MeanIn(Step step, Range floats) const {
  std::vector<Floats> parts;
  if (step > step_ || step_ - step >= means_.size()) return parts;
  for (const auto& [range, values] : means_[step_ - step]) {
    const Range part = range.Intersect(floats);
    if (part.empty()) continue;
    parts.push_back({part, values.Floats({part.begin - range.begin, part.end - range.begin})});
  }
  return parts;
}

void Shard::Amend(const TensorRecord& record, const RangeSet& held) {
  if (record.array >= arrays_.size()) return;
  const Range floats = layout_.tensors()[record.tensor];
  for (const Range run : (record.array == 0 ? range() : held) & floats) {
    ForEachStride(run, [&](Range part) {
      float* into = At(arrays_[record.array], part.begin);
      if (record.data.empty()) {
        std::fill_n(into, part.size(), 0.0F);
      } else {
        std::copy_n(record.data.floats() + (part.begin - floats.begin), part.size(), into);
      }
    });
  }
}

}  // namespace paceline
