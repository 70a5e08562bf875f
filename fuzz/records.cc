#include "core/model/contents.h"
#include "core/state/tensor_records.h"
#include "fuzz/fuzz.h"

namespace paceline {
namespace {

// One tensor that holders update, and one of the replicas' own.
Layout TwoTensors() {
  pb::Declaration model;
  model.set_replicated(true);
  model.add_groups()->set_algorithm(pb::Hyperparameters::ALGORITHM_ADAM);
  model.add_groups()->set_algorithm(pb::Hyperparameters::ALGORITHM_OWN);
  for (const uint32_t group : {0, 1}) {
    pb::TensorInfo& tensor = *model.add_tensors();
    tensor.add_shape(3);
    tensor.set_group(group);
  }
  return Layout(model);
}

}  // namespace

void Fuzz(std::string_view input) {
  static const Layout kLayout = TwoTensors();
  const Slice kept = HeapSlice(input.size());
  OwnStateFilter(kLayout, kLayout.served())
      .Copy(std::as_bytes(std::span(input)), kept.bytes().data());
  const auto records = ReadRecords(HeapCopy(input), kLayout, /*arrays=*/3);
  Expect(!records.ok() || ReadRecords(kept, kLayout, /*arrays=*/3).ok(),
         "a filter keeps every head");
  if (!records.ok()) return;
  size_t bytes = 0;
  for (const TensorRecord& record : *records) {
    bytes += record.whole.size();
    const bool has_floats = record.array != kOwnStateArray && !record.data.empty();
    Expect(!has_floats || record.data.size() == kLayout.tensors().at(record.tensor).bytes(),
           "a record has as many floats as its tensor");
  }
  Expect(bytes == input.size(), "every byte is in one record");
}

}  // namespace paceline
