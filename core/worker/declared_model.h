// The model that one trainer's process has declared, and whether it is the job's.
#pragma once

#include "absl/status/statusor.h"
#include "core/model/layout.h"
#include "core/model/sources.h"
#include "core/runtime/buffer.h"
#include "proto/protocol.pb.h"

namespace paceline {

class DeclaredModel {
 public:
  // Each error below is the reason to turn the trainer away.
  static absl::StatusOr<DeclaredModel> Make(const pb::Declaration& declaration,
                                            const pb::JobSpec& spec);
  // Compares it with as much of the job's model and sources as the plan has. Call it for each plan.
  absl::Status CheckAgainst(const pb::Plan& plan);
  // Has the next CheckAgainst() compare the models again, since a review allows another length.
  void Recheck() { checked_ = false; }

  // Whether a micro-batch's outcome and its gradients of rows fit this model.
  [[nodiscard]] absl::Status CheckGradient(const pb::Outcome& outcome, const Slice& rows) const;

  // As the job takes it.
  [[nodiscard]] const pb::Declaration& declaration() const { return declaration_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Sources& sources() const { return sources_; }
  [[nodiscard]] bool checked() const { return checked_; }
  [[nodiscard]] bool sources_are_recorded() const { return sources_are_recorded_; }

 private:
  DeclaredModel(pb::Declaration declaration, uint32_t micro_batches);

  uint32_t micro_batches_;
  pb::Declaration declaration_;
  Layout layout_;
  Sources sources_;
  bool checked_ = false;
  bool sources_are_recorded_;
};

}  // namespace paceline
