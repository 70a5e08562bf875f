#include "tools/planning/needs.h"

#include <algorithm>
#include <bit>

#include "core/model/checks.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "tools/planning/sizes.h"

namespace paceline {
namespace {

constexpr double kLedgerLineBytes = 180;
constexpr double kContributionBytes = 70;

}  // namespace

pb::Footprint::Parts DeviceNeedOf(const Prospect& prospect) {
  const pb::Declaration& model = prospect.declaration;
  const double flat = Bytes(Layout(model).Select(
      [](const Segment& segment) { return segment.kind == Segment::Kind::kTrained; }));
  double weights = 0;
  double gradients = 0;  // As the backward pass leaves them.
  for (const pb::TensorInfo& tensor : model.tensors()) {
    const auto bytes = static_cast<double>(IsTable(tensor) ? 0 : Bytes(tensor));
    weights += bytes * (HasMasterWeights(tensor) ? 3 : 1);
    if (tensor.kind() == pb::TensorInfo::KIND_PARAMETER && !tensor.frozen()) gradients += bytes;
  }
  // Those of a step, the mean, and the others' parts of that.
  const double flats =
      model.resident() ? std::bit_width<uint32_t>(prospect.spec.micro_batches()) + 2 : 1;
  pb::Footprint::Parts parts;
  parts.set_weights(Whole(weights));
  parts.set_optimizer_state(Whole(OwnStateOfATrainer(prospect)));
  parts.set_gradients(Whole(gradients + flats * flat));
  return parts;
}

pb::DiskNeed DiskNeedOf(const Prospect& prospect) {
  const pb::JobSpec& spec = prospect.spec;
  const Layout layout(prospect.declaration);
  double tables = 0;
  double model = 0;
  for (const TableFacts& table : FactsOf(prospect)) {
    const auto rows = static_cast<double>(table.rows);
    tables += rows * RecordBytes(table.section) +
              static_cast<double>(table.waiting) * RecordBytes(table.waiting_section);
    if (table.section.keyed) model += rows * (table.row_bytes() + kIdBytes);
  }
  for (const pb::TensorInfo& tensor : prospect.declaration.tensors()) {
    model += static_cast<double>(Bytes(tensor) * ExportedNames(tensor).size());
  }
  double carried = 0;
  for (const uint64_t bytes : prospect.stored.carried_bytes())
    carried += static_cast<double>(bytes);
  if (spec.mode() == pb::MODE_DILOCO) {
    carried = std::max(carried, spec.micro_batches() * InnerState(prospect));
  }
  const RangeSet live = LiveFloats(prospect);
  const double checkpoint =
      Bytes(live) + (DenseArrays(prospect.declaration) - 1) * Bytes(live & layout.stateful()) +
      static_cast<double>(prospect.stored.own_state_bytes()) + tables + carried;
  pb::DiskNeed disk;
  disk.set_checkpoint(Whole(checkpoint));
  disk.set_tables(Whole(tables));
  // One is being written, and one is kept for the checks.
  disk.set_checkpoints(spec.checkpoint().keep() + (HasChecks(spec) ? 2 : 1));
  if (layout.has_frozen()) disk.set_initial(layout.initial_floats() * sizeof(float));
  disk.set_model(Whole(model));
  disk.set_ledger(Whole(static_cast<double>(prospect.steps) *
                        (kLedgerLineBytes + spec.micro_batches() * kContributionBytes)));
  disk.set_total(Whole(static_cast<double>(disk.checkpoints()) * checkpoint) + disk.initial() +
                 disk.model() + disk.ledger());
  return disk;
}

}  // namespace paceline
