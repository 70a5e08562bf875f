// A job's state as numbered arrays of floats: the form in which it is fetched, loaded and stored.
//
// First come the flat arrays, of weights and then the optimizer's state. Then the carried state,
// the state of a trainer's own optimizer, and two sections of records for each table: its rows, and
// the ids that are waiting to be admitted. A record is
//
//   id (64 bits) | the step of its last gradient (64 bits, if the table evicts) | values
//
// where a row's values are its weights and then each array of its state, and a waiting id's are a
// 32-bit count. Records ascend by key, so nothing here depends on who held them.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/status/status.h"
#include "core/base/random.h"
#include "core/base/range_set.h"
#include "core/base/types.h"
#include "proto/model.pb.h"

namespace paceline {

inline constexpr uint32_t kCarriedArray = 1000;
inline constexpr uint32_t kOwnStateArray = 1001;
// Not of a snapshot: the weights that a chief has left for the model.
inline constexpr uint32_t kFinalWeightsArray = 1002;
// Nor this: a step's mean gradient.
inline constexpr uint32_t kGradientArray = 1003;
inline constexpr uint32_t kFirstSectionArray = 2000;
inline constexpr uint32_t kSectionsPerTable = 2;

inline constexpr uint64_t kWordFloats = sizeof(uint64_t) / sizeof(float);

inline uint64_t LoadWord(const float* from) {
  uint64_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return word;
}
inline void StoreWord(uint64_t word, float* to) { std::memcpy(to, &word, sizeof word); }

struct Section {
  // A keyed table's order is that of its hash index, so that no one sort covers all of it.
  [[nodiscard]] uint64_t Key(uint64_t id) const { return keyed ? Scramble(id) : id; }
  [[nodiscard]] uint64_t header_floats() const { return (evict_after > 0 ? 2 : 1) * kWordFloats; }
  [[nodiscard]] uint64_t value_floats() const { return width * arrays; }
  [[nodiscard]] uint64_t record_floats() const { return header_floats() + value_floats(); }

  uint32_t tensor = 0;
  bool keyed = false;
  uint64_t evict_after = 0;
  uint64_t width = 0;
  uint32_t arrays = 0;
};

// With at most `arrays` arrays in a row's record.
std::vector<Section> Sections(const pb::Declaration& declaration, uint32_t arrays);

struct Array {
  uint32_t number = 0;
  Range floats;
  uint64_t unit = 1;  // It may be cut only at multiples of this.
};

// The weights that are still frozen in that snapshot: see Layout::Frozen().
RangeSet FrozenIn(const pb::Declaration& declaration, const pb::Snapshot& snapshot);

// The arrays of a snapshot that has those floats of the weights and of the optimizer's state, in
// order. A flat array has an entry for each run, and frozen weights have no state. Some may be
// empty.
std::vector<Array> Contents(const pb::Declaration& declaration, const pb::Snapshot& snapshot,
                            const RangeSet& weights, const RangeSet& state);

// Whatever passes has contents whose sizes cannot overflow.
absl::Status Validate(const pb::Snapshot& snapshot, const pb::Declaration& declaration);

}  // namespace paceline
