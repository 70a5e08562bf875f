#include "core/worker/initializer.h"

#include <algorithm>
#include <utility>

#include "core/checkpoint/download.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/first_row.h"

namespace paceline {

void Initializer::Advance(Trainer& trainer) {
  if (working_ == &trainer && trainer.process().task() == nullptr) working_ = nullptr;
  if (working_ == &trainer && layout_) {
    if (const auto request = trainer.process().TakeLookup()) {
      Answer(request->lookup, request->out.floats());
      trainer.process().OnFound();
    }
  }
  if (layout_ || working_ != nullptr || !trainer.idle()) return;
  trainer.process().Run(InitializeTask(spec_), {});
  working_ = &trainer;
}

void Initializer::OnInitialized(Trainer& trainer, TaskResult result) {
  if (working_ != &trainer || !result.outcome.ok()) return;
  declaration_ = trainer.declaration();
  const Layout& layout = layout_.emplace(declaration_);
  arrays_ = std::move(result.output);
  *snapshot_.mutable_updates() = result.outcome->updates();
  snapshot_.set_arrays(snapshot_.updates().empty() ? 1 : Arrays(declaration_));
  sections_ = Sections(declaration_, snapshot_.arrays());
  for (const uint32_t table : layout.tables()) {
    snapshot_.add_records(InfoOf(declaration_, table).shape(0));
    snapshot_.add_records(0);
    survey_.add_rows(0);
    survey_.add_lookups(0);
  }
  const RangeSet all(Range{0, layout.floats()});
  all.WriteBounds(*snapshot_.mutable_share());
  contents_ = Contents(declaration_, snapshot_, all, all);
  if (layout.tables().empty()) return;
  *survey_.mutable_costs() = host_.MeasureCosts();
  Probe(trainer);
}

void Initializer::Serve(Dialer& coordinator, Fence fence, const pb::Extent& extent) const {
  const Array* array = done() && extent.step() == 0 ? FindArray(contents_, extent) : nullptr;
  if (array == nullptr) return;
  pb::Message message = fence.Stamp();
  *message.mutable_fetched() = extent;
  coordinator.Send(message, Read(*array, extent));
}

Slice Initializer::Read(const Array& array, const pb::Extent& extent) const {
  if (array.number < kFirstSectionArray) {
    const uint64_t first = array.number * layout_->initial_floats();
    return arrays_.Floats({first + extent.begin(), first + extent.end()});
  }
  const Section& section = sections_[array.number - kFirstSectionArray];
  const Slice records = HeapSlice(RangeOf(extent).bytes());
  float* out = records.floats();
  for (uint64_t id = extent.begin() / array.unit; id < extent.end() / array.unit; ++id) {
    StoreWord(id, out);
    out += section.header_floats();
    for (uint32_t i = 0; i < section.arrays; ++i) {
      out = std::copy_n(Row(section.tensor, i, id), section.width, out);
    }
  }
  return records;
}

void Initializer::Probe(Trainer& trainer) {
  Stages stages;
  if (const pb::Stage* stage = trainer.program().stage()) *stages.Add() = *stage;
  // A replica computes nothing before it has loaded the job's state.
  if (declaration_.replicated()) return;
  if (!stages.empty() && stages[0].kind() != pb::Stage::KIND_LOOP) return;
  const Slice weights = arrays_.Floats(contents_[0].floats);
  trainer.process().Run(ComputeTask(Agenda(declaration_, spec_, stages), Step{1}, MicroBatch{}),
                        {&weights, 1});
  trainer.process().Void();
}

void Initializer::Answer(const Lookup& lookup, float* out) {
  for (const Lookup::List& list : lookup.lists) {
    const auto table = static_cast<int>(list.table);
    survey_.set_rows(table, survey_.rows(table) + list.ids.size());
    survey_.set_lookups(table, survey_.lookups(table) + 1);
    const uint32_t tensor = sections_[size_t{list.table} * kSectionsPerTable].tensor;
    const pb::TensorInfo& info = InfoOf(declaration_, tensor);
    const FirstRows first_rows(spec_.seed(), info.name(), info.deviation());
    for (const uint64_t id : list.ids) {
      if (IsKeyed(info)) {
        first_rows.Fill(id, {out, list.width});
      } else {
        std::copy_n(Row(tensor, 0, id), list.width, out);
      }
      out += list.width;
    }
  }
}

const float* Initializer::Row(uint32_t tensor, uint32_t array, uint64_t id) const {
  return arrays_.floats() + array * layout_->initial_floats() + layout_->initial_offsets()[tensor] +
         id * Width(InfoOf(declaration_, tensor));
}

}  // namespace paceline
