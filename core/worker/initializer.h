// Has a trainer make the job's initial state, and holds that until the coordinator has fetched it.
//
// If the model has tables, the trainer then computes the first micro-batch once for nothing, to
// show how many rows a step reads.
#pragma once

#include <optional>
#include <vector>

#include "core/model/contents.h"
#include "core/runtime/dialer.h"
#include "core/worker/trainer.h"

namespace paceline {

class Initializer {
 public:
  Initializer(TrainerHost& host, const pb::JobSpec& spec) : host_(host), spec_(spec) {}

  // Call for each trainer whenever something may have happened.
  void Advance(Trainer& trainer);
  void OnInitialized(Trainer& trainer, TaskResult result);

  [[nodiscard]] bool done() const { return layout_ && working_ == nullptr; }
  // These need done().
  [[nodiscard]] const pb::Declaration& declaration() const { return declaration_; }
  [[nodiscard]] const pb::Snapshot& snapshot() const { return snapshot_; }
  [[nodiscard]] const pb::Survey& survey() const { return survey_; }
  // Sends the extent, if it is one of the snapshot.
  void Serve(Dialer& coordinator, Fence fence, const pb::Extent& extent) const;

 private:
  [[nodiscard]] Slice Read(const Array& array, const pb::Extent& extent) const;
  void Probe(Trainer& trainer);
  void Answer(const Lookup& lookup, float* out);
  [[nodiscard]] const float* Row(uint32_t tensor, uint32_t array, uint64_t id) const;

  TrainerHost& host_;
  pb::JobSpec spec_;
  const Trainer* working_ = nullptr;

  pb::Declaration declaration_;
  std::optional<Layout> layout_;
  Slice arrays_;
  pb::Snapshot snapshot_;
  std::vector<Array> contents_;
  std::vector<Section> sections_;
  pb::Survey survey_;
};

}  // namespace paceline
