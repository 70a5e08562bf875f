#include "core/state/shard.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/exact_sum.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/runtime/meter.h"
#include "core/runtime/work.h"
#include "core/state/buffers.h"
#include "kernels/optimizer.h"
#include "proto/insight.pb.h"

namespace paceline {
namespace {

// Leaves in `values` their mean with what has been pushed.
void MeetHalfway(const Segment& buffer, std::span<const kernels::Term> pushes,
                 std::span<float> values) {
  std::vector<float> pushed(values.size());
  MergeBuffer(buffer, pushes, pushed);
  const std::vector<float> before(values.begin(), values.end());
  const std::array<kernels::Term, 2> both = {{{0, 1, pushed.data()}, {1, 1, before.data()}}};
  MergeBuffer(buffer, both, values);
}

// A holder has only a part of the norm, so it takes less than a jump for a sign of one.
bool IsUnusual(const pb::Ready& ready, double usual_norm) {
  ExactSum squares;
  squares.Add({ready.squares().data(), static_cast<size_t>(ready.squares_size())});
  return !ready.finite() || (usual_norm > 0 && squares.Value() > 4 * usual_norm * usual_norm);
}

}  // namespace

Shard::Shard(Environment& env, const pb::Plan& plan, const Share& share, Step step,
             const Slice& first_weights)
    : env_(env),
      meter_(env.meter()),
      declaration_(plan.declaration()),
      layout_(declaration_),
      share_(share),
      seed_(plan.spec().seed()),
      began_with_frozen_(!first_weights.empty()),
      step_(step),
      held_(share.floats),
      tables_(layout_.tables().size()),
      updates_(declaration_.tensors_size()),
      accumulator_(declaration_, layout_, plan.spec().micro_batches()),
      reducing_(env, Phase::kApply),
      calling_(env, Phase::kApply),
      discarding_(env) {
  const bool own = share.in_worker && HasOwnOptimizer(declaration_) && !declaration_.resident();
  const size_t bytes = range().bytes() * (own ? 2 : 1);
  if (began_with_frozen_) {
    optimizer_buffer_ = first_weights.Sub(0, bytes);
    const Range rest{range().size(), first_weights.size() / sizeof(float)};
    discarding_.Start(kMayBlock, [first_weights, rest] {
      ForEachStride(rest, [&](Range stride) { first_weights.Floats(stride).Discard(); });
    });
  } else {
    optimizer_buffer_ =
        env.Allocate(bytes, share.in_worker ? Sharing::kShared : SharingFor(plan.spec()));
  }
  arrays_.push_back(optimizer_buffer_.Sub(0, range().bytes()));
  while (arrays_.size() < DenseArrays(declaration_)) {
    arrays_.push_back(env.Allocate(range().bytes(), Sharing::kPrivate));
  }

  const std::vector<Section> sections = Sections(declaration_, Arrays(declaration_));
  const std::vector<TablePlace> places = TablePlaces(plan);
  for (size_t i = 0; i < tables_.size() && share.tables; ++i) {
    const std::optional<uint32_t> partition = places[i].PartitionAt(*share.tables);
    if (!partition) continue;
    tables_[i] = Table::Make(env, plan,
                             std::span(sections).subspan(i * kSectionsPerTable, kSectionsPerTable),
                             places[i].striping(), *partition);
  }
  if (share.may_lead) carried_.resize(plan.spec().micro_batches());
  AccumulateOnly(range());
}

void Shard::Expect(RangeSet held, RangeSet stale) {
  held_ = std::move(held);
  stale_ = std::move(stale);
}

void Shard::OnFetched(const RangeSet& weights, const RangeSet& state) {
  stale_ = stale_ - weights;
  held_ |= state;
}

// Tasks run in order, so an update or a snapshot that is under way is through with it first.
void Shard::HoldOnly(const RangeSet& floats) {
  const RangeSet surplus = (held_ - floats) & layout_.stateful();
  held_ = held_ & floats;
  if (surplus.empty()) return;
  discarding_.Take();
  discarding_.Start(kMayBlock, [this, surplus] {
    for (uint32_t array = 1; array < arrays_.size(); ++array) {
      for (const Range run : surplus) {
        ForEachStride(run, [&](Range stride) { At(array, stride).Discard(); });
      }
    }
  });
}

void Shard::OnWritten(const google::protobuf::RepeatedField<uint32_t>& absent) {
  for (const Segment& segment : layout_.SegmentsIn(range())) {
    if (segment.starts_frozen && !std::ranges::binary_search(absent, segment.tensor)) {
      updates_[segment.tensor] = 1;
    }
  }
}

Slice Shard::CarriedAfter(const pb::Decision& decision, MicroBatch micro_batch) const {
  const bool changes =
      decision.step() > step_ && !decision.skip() && accumulator_.result(micro_batch) != nullptr;
  return changes ? accumulator_.Carried(micro_batch) : carried_[micro_batch];
}

void Shard::Read(const Lookup& lookup, float* out) const {
  for (const Lookup::List& list : lookup.lists) {
    if (tables_[list.table]) tables_[list.table]->Read(list.ids, step_, out);
    out += list.ids.size() * list.width;
  }
}

void Shard::AccumulateOnly(const Stripes& chunk) {
  reducing_.Take();
  reduced_.reset();
  const bool goes_on = IsStaged(declaration_) || step_ < declaration_.steps();
  accumulator_.Open(goes_on ? Next(step_) : Step{}, chunk);
}

const pb::Ready* Shard::Reduce(const Slice& mean, bool counts_rows, const PartialSum& done) {
  if (reduced_) return &*reduced_;
  reduced_ = reducing_.Await(accumulator_.bytes(), [this, mean, counts_rows, done] {
    pb::Ready ready =
        accumulator_.Reduce(accumulator_.TotalWeight(), mean.floats(), counts_rows, done);
    if (IsUnusual(ready, usual_norm_)) accumulator_.Itemize(ready);
    return ready;
  });
  if (!reduced_) return nullptr;
  pb::Ready& ready = *reduced_;
  ready.set_kept_bytes(row_log_.bytes());
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (!tables_[i]) continue;
    const TableSize size = tables_[i]->SizeAfter(accumulator_.reduced_rows(i).ids.size());
    ready.set_table_bytes(ready.table_bytes() + size.bytes);
    ready.set_kept_bytes(ready.kept_bytes() + size.kept_bytes);
    if (counts_rows) ready.set_stored_table_bytes(ready.stored_table_bytes() + size.stored_bytes);
  }
  return &ready;
}

std::optional<Applied> Shard::Apply(const Update& update) {
  if (applying_.empty()) BeginApplying(update);
  if (applying_.back().second.running()) return std::nullopt;
  const Meter::Hold updating_tables = meter_.Enter(Phase::kApply);
  applying_.clear();
  return CloseStep(update);
}

// All pieces are submitted at once, so that no other task comes between them.
void Shard::BeginApplying(const Update& update) {
  CountUpdates(update.decision);
  const uint64_t bytes = arrays_.size() * (updating_ - frozen()).bytes();
  const size_t count = share_.in_worker ? PiecesFor(bytes, env_.loop_bytes()) : 1;
  const auto shared = std::make_shared<const Update>(update);
  for (RangeSet& piece : layout_.InOrderOfUse(range(), count)) {
    auto& [floats, task] =
        applying_.emplace_back(std::move(piece), Background<>(env_, Phase::kApply));
    task.Start(bytes,
               [this, shared, floats = updating_ & floats] { UpdateArrays(*shared, floats); });
  }
}

RangeSet Shard::Unapplied() const {
  RangeSet unapplied;
  for (const auto& [floats, task] : applying_) {
    if (task.running()) unapplied |= floats;
  }
  return unapplied;
}

pb::Ready Shard::ReduceNow() {
  return accumulator_.Reduce(accumulator_.TotalWeight(), nullptr, /*counts_rows=*/true);
}

Applied Shard::ApplyNow(const Update& update) {
  CountUpdates(update.decision);
  UpdateArrays(update, updating_);
  return CloseStep(update);
}

void Shard::Describe(pb::Readings& readings) const {
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (!tables_[i]) continue;
    pb::Readings::Table& table = *readings.add_tables();
    table.set_name(InfoOf(declaration_, layout_.tables()[i]).name());
    table.set_rows(tables_[i]->SizeAfter(0).rows);
  }
}

// As in PyTorch, a tensor without a gradient sees neither decay nor momentum, nor a step. Replicas
// get even a gradient that is not finite, since a gradient scaler needs to see that.
void Shard::CountUpdates(const pb::Decision& decision) {
  updating_ = declaration_.replicated() ? range() - RangeSet(layout_.served()) : held_;
  updated_.assign(updates_.size(), false);
  for (uint32_t tensor = 0; tensor < updates_.size(); ++tensor) {
    const pb::TensorInfo::Kind kind = InfoOf(declaration_, tensor).kind();
    const bool deferred = declaration_.replicated() && kind != pb::TensorInfo::KIND_BUFFER;
    updated_[tensor] = kind != pb::TensorInfo::KIND_CONSTANT && (deferred || !decision.skip()) &&
                       accumulator_.HasGradient(tensor);
    if (updated_[tensor] && !deferred) ++updates_[tensor];
  }
}

void Shard::UpdateArrays(const Update& update, const RangeSet& floats) {
  if (!update.means) {
    for (const Range run : floats) UpdateRun(run, nullptr, update);
    return;
  }
  for (const auto& [range, mean] : *update.means) {
    for (const Range run : floats& range) {
      UpdateRun(run, mean.floats() + (run.begin - range.begin), update);
    }
  }
}

void Shard::UpdateRun(Range run, const float* mean, const Update& update) {
  for (const Segment& segment : layout_.SegmentsIn(run)) {
    if (!updated_[segment.tensor] || segment.on_device) continue;
    ForEachStride(segment.floats.Intersect(run), [&](Range part) {
      UpdateSegment(segment, part, mean ? mean + (part.begin - run.begin) : nullptr, update);
    });
  }
}

void Shard::UpdateSegment(const Segment& segment, Range part, const float* mean,
                          const Update& update) {
  const uint32_t tensor = segment.tensor;
  const kernels::Term summed{.gradient = mean};
  const kernels::Mean gradient =
      mean != nullptr
          ? kernels::Mean{.terms = {&summed, 1}}
          : kernels::Mean{accumulator_.Terms(tensor, part.begin), accumulator_.TotalWeight()};
  float* weights = At(arrays_[0], part.begin);
  if (segment.kind == Segment::Kind::kBuffer) {
    const std::span values(weights, part.size());
    return update.overtaken && segment.shared ? MeetHalfway(segment, gradient.terms, values)
                                              : MergeBuffer(segment, gradient.terms, values);
  }
  const kernels::Clip clip = ClipOf(update.decision);
  const pb::Hyperparameters& group =
      declaration_.has_outer() ? declaration_.outer()
                               : GroupOf(accumulator_.groups(), InfoOf(declaration_, tensor));
  if (IsOwn(group)) return kernels::StoreClipped(mean, clip, part.size(), weights + range().size());
  Optimize(tensor, part, group, gradient, clip);
}

void Shard::Optimize(uint32_t tensor, Range part, const pb::Hyperparameters& group,
                     const kernels::Mean& gradient, kernels::Clip clip) {
  kernels::Parameters parameters{.weights = At(arrays_[0], part.begin), .count = part.size()};
  for (size_t i = 1; i < arrays_.size(); ++i) parameters.state[i - 1] = At(arrays_[i], part.begin);
  kernels::Update(ForKernel(group), static_cast<int64_t>(updates_[tensor]), gradient, clip,
                  parameters);
}

Applied Shard::CloseStep(const Update& update) {
  const pb::Decision& decision = update.decision;
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (!tables_[i]) continue;
    if (declaration_.replicated()) {
      EndStepOfTable(i, step_);  // Only now is it known that no more calls will come for it.
      continue;
    }
    if (updated_[layout_.tables()[i]]) {
      UpdateTable(i, accumulator_.groups(), ClipOf(decision), step_);
    }
    EndStepOfTable(i, Next(step_));
  }
  if (declaration_.replicated()) {
    means_ = {*update.means, std::move(means_[0])};
  } else if (const RangeSet others = range() - updating_; !others.empty()) {
    stale_ |= others & layout_.Select([&](const Segment& each) { return updated_[each.tensor]; });
  }
  calls_ = 0;
  for (uint32_t i = 0; i < carried_.size(); ++i)
    carried_[i] = CarriedAfter(decision, MicroBatch{i});
  Applied applied{OwnTask(decision)};
  step_ = Step{decision.step()};
  usual_norm_ = decision.usual_norm();
  if (!update.batches.empty()) batches_.Add(update.batches);
  AccumulateOnly(accumulator_.chunk());
  return applied;
}

void Shard::UpdateTable(size_t table, const ParameterGroups& groups, kernels::Clip clip,
                        Step after) {
  const uint32_t tensor = layout_.tables()[table];
  const pb::TensorInfo& info = InfoOf(declaration_, tensor);
  const auto update = [this, table, clip, after, width = Width(info),
                       group = ForKernel(GroupOf(groups, info)),
                       count = static_cast<int64_t>(updates_[tensor])](RowList gradient) {
    rows_.resize(gradient.ids.size());
    tables_[table]->Touch(gradient.ids, after, rows_);
    kernels::UpdateRows(group, count, gradient.values, clip, rows_, width);
  };
  const RowList gradient = accumulator_.reduced_rows(table);
  if (!row_log_.open()) return update(gradient);
  const std::span values(gradient.values, gradient.ids.size() * Width(info));
  row_log_.Add(values.size_bytes() + gradient.ids.size_bytes(),
               [update, ids = std::vector(gradient.ids.begin(), gradient.ids.end()),
                kept = std::vector(values.begin(), values.end())] {
                 update({ids, kept.data()});
               });
}

void Shard::EndStepOfTable(size_t table, Step step) {
  const auto end = [&rows = *tables_[table], step] { rows.AfterStep(step); };
  row_log_.open() ? row_log_.Add(0, end) : end();
}

kernels::Clip Shard::ClipOf(const pb::Decision& decision) const {
  kernels::Clip clip{.scale = decision.scale()};
  if (declaration_.clip_grad_value() > 0 && !declaration_.has_outer()) {
    clip.limit = static_cast<float>(declaration_.clip_grad_value());
  }
  return clip;
}

std::optional<pb::Task> Shard::OwnTask(const pb::Decision& decision) const {
  bool own = declaration_.replicated();
  for (uint32_t tensor = 0; tensor < updated_.size() && !own; ++tensor) {
    const pb::TensorInfo& info = InfoOf(declaration_, tensor);
    own = updated_[tensor] && info.kind() == pb::TensorInfo::KIND_PARAMETER &&
          IsOwn(GroupOf(declaration_.groups(), info));
  }
  if (!own || declaration_.has_outer()) return std::nullopt;

  pb::Task task;
  task.set_scale(decision.scale());
  task.set_kind(pb::Task::KIND_APPLY);
  task.set_step(Next(step_));
  task.set_seed(Scramble(TaskSeed(seed_, Next(step_), MicroBatch{})));
  for (uint32_t tensor = 0; tensor < updated_.size(); ++tensor) {
    if (!updated_[tensor]) task.add_absent(tensor);
  }
  if (declaration_.replicated()) {
    task.set_grad_norm(decision.grad_norm());
    for (const MicroBatch micro_batch : accumulator_.Held()) {
      task.add_gathered(accumulator_.result(micro_batch)->outcome().gathered());
    }
    return task;
  }
  for (const pb::Hyperparameters& group : accumulator_.groups()) {
    task.mutable_data()->append(group.options()).push_back('\0');
  }
  return task;
}

float* Shard::At(const Slice& array, uint64_t position) const {
  return array.floats() + (position - range().begin);
}

}  // namespace paceline
