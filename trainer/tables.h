// A trainer's view of the tables during one task: the rows that it has fetched, each once, and
// their gradients, each summed in the order in which it was given. Failures are exceptions.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/base/id_index.h"
#include "core/model/fingerprint.h"
#include "trainer/channel.h"
#include "trainer/mapped.h"
#include "trainer/paceline.h"

namespace paceline::trainer {

class Tables {
 public:
  explicit Tables(Channel& channel) : channel_(channel) {}

  void Declare(std::span<const paceline_tensor> tensors);
  void BeginTask();

  uint64_t Width(uint32_t table) { return Find(table).width; }
  void Prefetch(std::span<const paceline_ids> lists);
  void Gather(const paceline_ids& list, float* rows);
  void Scatter(const paceline_ids& list, const float* gradients);

  struct Packed {
    std::vector<uint64_t> counts;
    uint64_t bytes = 0;
  };
  // Writes the rows' gradients to `buffer`, in the layout of core/state/tables/rows.h.
  Packed Pack(PayloadBuffer& buffer) const;
  void Fingerprint(Fingerprinter& fingerprinter) const;

 private:
  struct Table {
    std::string name;
    uint64_t rows = 0;  // 0 for a keyed table.
    uint64_t width = 0;

    IdIndex wanted;
    // The row of each id in `wanted`, by its number. Ids beyond the end have yet to be fetched.
    std::vector<const float*> fetched;
    IdIndex touched;
    std::vector<float> gradients;
  };

  Table& Find(uint32_t tensor);
  static void CheckRange(const Table& table, const paceline_ids& list);
  // Adds the ids to the index. Their numbers are valid until the next call.
  std::span<const uint32_t> Number(std::span<const uint64_t> ids, IdIndex& index);
  // Fetches every wanted row that is missing, in one round trip.
  void Fetch();
  void Forget();

  Channel& channel_;
  std::map<uint32_t, Table> tables_;  // By tensor.
  // The worker's buffers of rows. It writes to the last. Fetched rows stay where they arrive.
  std::vector<Mapped> buffers_;
  ino_t last_buffer_ = 0;
  uint64_t used_floats_ = 0;
  std::vector<uint32_t> numbers_;
};

}  // namespace paceline::trainer
