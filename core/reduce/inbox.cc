#include "core/reduce/inbox.h"

#include <algorithm>
#include <utility>

#include "core/model/carried.h"

namespace paceline {

Inbox::Inbox(Environment& env, const pb::Declaration& declaration, const Stripes& chunk,
             Sharing sharing)
    : env_(env),
      row_format_(declaration),
      codec_(declaration),
      range_(chunk.span),
      dense_pool_(env, chunk.SharingOr(sharing)),
      rows_pool_(env, Sharing::kPrivate),
      widening_(env, Phase::kPush) {}

void Inbox::Expect(Step first, Step last) {
  last_ = last;
  if (std::exchange(first_, first) == first) return;
  std::erase_if(unfinished_,
                [&](const auto& entry) { return std::get<Step>(entry.first) < first; });
  whole_.erase(whole_.begin(), whole_.lower_bound(first));
  dense_pool_.Trim();
  rows_pool_.Trim();
}

Slice Inbox::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.narrowed_floats() == 0) return PlaceFloats(link, message, bytes);
  const Range range = NarrowedRange(message);
  if (range.empty() || bytes != codec_.PackedBytes(range)) return {};
  const Slice floats = PlaceFloats(link, message, range.bytes());
  return floats.empty() ? floats : floats.Sub(floats.size() - bytes, bytes);
}

Slice Inbox::PlaceFloats(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_push()) {
    const bool expected = Expects(message.push().step()) && bytes == range_.bytes();
    return expected ? dense_pool_.Lend(bytes) : Slice();
  }
  const pb::Part& part = message.part();
  if (!Expects(part.step())) return {};
  if (part.has_carried()) return bytes <= kMaxStateBytes ? AllocateCarried(env_, bytes) : Slice();
  if (part.rows().empty()) {
    Assembly& assembly = AssemblyOf({link, Step{part.step()}, part.number()});
    // A copy must not land on floats that an early sum may be reading.
    if (assembly.buckets.contains(part.begin())) return {};
    return PlaceOfBucket(assembly, part, bytes);
  }
  return row_format_.Fits(part.rows(), bytes) ? rows_pool_.LendAbout(bytes) : Slice();
}

bool Inbox::Receive(LinkId link, const pb::Message& message, Slice payload) {
  const pb::Push& push = message.push();
  const pb::Part& part = message.part();
  const Step step{message.has_push() ? push.step() : part.step()};
  if (!Expects(step)) return true;
  const Range narrowed = NarrowedRange(message);
  if (message.narrowed_floats() > 0) {
    // Only what Place() has seen is ours to write to, and has room before it.
    if (narrowed.empty() || payload.size() != codec_.PackedBytes(narrowed) ||
        !dense_pool_.Owns(payload)) {
      return false;
    }
    payload = payload.WidenedTo(narrowed.bytes());
  }
  const Key key{link, step, message.has_push() ? push.number() : part.number()};
  Assembly& assembly = AssemblyOf(key);
  Gradient& gradient = assembly.gradient;
  // A bucket is small, and best widened while it is in the cache and the next is on its way.
  if (narrowed.bytes() > env_.loop_bytes()) {
    assembly.narrowed[narrowed.begin] = narrowed;
  } else if (!narrowed.empty()) {
    codec_.Unpack(narrowed, payload.floats());
  }

  if (message.has_push()) {
    assembly.has_push = true;
    gradient.push = push;
    if (!push.streamed()) gradient.dense = std::move(payload);
  } else if (part.has_carried()) {
    gradient.carried[part.carried()] = std::move(payload);
  } else if (!part.rows().empty()) {
    assembly.has_rows = true;
    gradient.rows = {part.rows(), std::move(payload)};
  } else if (!OnBucket(assembly, part, std::move(payload))) {
    return false;
  }

  if (assembly.has_push && (assembly.has_rows || !gradient.push.has_rows()) &&
      (assembly.streamed_floats == gradient.push.streamed_floats() || !gradient.push.streamed()) &&
      gradient.carried.size() == gradient.push.carried_parts()) {
    const auto is_stray = [&](const auto& state) {
      return std::cmp_greater_equal(state.first, gradient.push.results_size());
    };
    if (std::ranges::any_of(gradient.carried, is_stray)) return false;
    if (gradient.push.streamed() && gradient.dense.empty()) {
      gradient.dense = dense_pool_.Lend(range_.bytes());
    }
    if (assembly.narrowed.empty()) {
      whole_.emplace(step, Delivery{link, std::move(gradient)});
    } else if (gradient.dense.size() == range_.bytes() && dense_pool_.Owns(gradient.dense)) {
      narrowed_.push_back({step, {link, std::move(gradient)}, std::move(assembly.narrowed)});
    } else {
      return false;
    }
    unfinished_.erase(key);
  }
  return true;
}

bool Inbox::OnBucket(Assembly& assembly, const pb::Part& part, Slice payload) {
  Range bucket{part.begin(), part.end()};
  if (part.end() > 0) {
    if (!range_.Contains(bucket) || payload.size() != range_.bytes()) return false;
    if (assembly.gradient.dense.empty()) assembly.gradient.dense = std::move(payload);
  } else {
    if (payload.empty() || payload != PlaceOfBucket(assembly, part, payload.size())) return false;
    bucket.end = bucket.begin + payload.size() / sizeof(float);
    if (assembly.buckets.insert(bucket.begin).second) assembly.streamed_floats += bucket.size();
  }
  if (part.claim().results() > 0 && !assembly.narrowed.contains(bucket.begin)) {
    if (assembly.drafted.empty()) assembly.claim = part.claim();
    assembly.drafted.Add(bucket);
  }
  return true;
}

Inbox::Assembly& Inbox::AssemblyOf(const Key& key) {
  const auto [entry, is_new] = unfinished_.try_emplace(key);
  if (is_new) entry->second.gradient.name = ++names_;
  return entry->second;
}

std::vector<Draft> Inbox::Drafts(Step step) const {
  std::vector<Draft> drafts;
  for (const auto& [key, assembly] : unfinished_) {
    if (std::get<Step>(key) != step || assembly.drafted.empty() || assembly.has_push) continue;
    drafts.push_back(
        {assembly.gradient.name, step, assembly.claim, assembly.gradient.dense, assembly.drafted});
  }
  std::ranges::sort(drafts, {}, &Draft::order);
  return drafts;
}

void Inbox::OnClosed(LinkId link) {
  std::erase_if(unfinished_,
                [&](const auto& entry) { return std::get<LinkId>(entry.first) == link; });
}

std::vector<Inbox::Delivery> Inbox::Take(Step last) {
  Widen();
  std::vector<Delivery> deliveries;
  const auto end = whole_.upper_bound(last);
  for (auto it = whole_.begin(); it != end; ++it) deliveries.push_back(std::move(it->second));
  whole_.erase(whole_.begin(), end);
  return deliveries;
}

void Inbox::Widen() {
  for (; !narrowed_.empty(); narrowed_.pop_front()) {
    Narrowed& next = narrowed_.front();
    const auto work = [this, dense = next.delivery.gradient.dense, ranges = next.ranges] {
      for (const auto& [begin, range] : ranges) {
        codec_.Unpack(range, dense.floats() + (begin - range_.begin));
      }
    };
    if (!widening_.Await(range_.bytes(), work)) return;
    if (Expects(next.step)) whole_.emplace(next.step, std::move(next.delivery));
  }
}

Range Inbox::NarrowedRange(const pb::Message& message) const {
  const uint64_t begin = message.has_push() ? range_.begin : message.part().begin();
  const Range range{begin, begin + message.narrowed_floats()};
  return range_.Contains(range) ? range : Range();
}

Slice Inbox::PlaceOfBucket(Assembly& assembly, const pb::Part& part, size_t bytes) {
  const Range bucket{part.begin(), part.begin() + bytes / sizeof(float)};
  if (!range_.Contains(bucket) || bucket.bytes() != bytes || part.end() > 0) return {};
  Slice& dense = assembly.gradient.dense;
  if (assembly.has_push && !assembly.gradient.push.streamed()) return {};
  if (dense.empty()) dense = dense_pool_.Lend(range_.bytes());
  if (!dense_pool_.Owns(dense)) return {};
  return dense.Floats({bucket.begin - range_.begin, bucket.end - range_.begin});
}

}  // namespace paceline
