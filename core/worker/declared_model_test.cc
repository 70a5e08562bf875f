#include "core/worker/declared_model.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

namespace paceline {
namespace {

TEST(DeclaredModel, RefusesAnOutcomeIfAStepsWorthWouldNotFitInOneMessage) {
  pb::Declaration declaration;
  declaration.add_groups();
  pb::Outcome outcome;
  outcome.add_groups();
  for (uint32_t i = 0; i < 5000; ++i) {
    pb::TensorInfo& tensor = *declaration.add_tensors();
    tensor.set_name(std::to_string(i));
    tensor.add_shape(1);
    outcome.add_absent(i);
  }
  const auto check = [&](uint32_t micro_batches) {
    pb::JobSpec spec;
    spec.set_micro_batches(micro_batches);
    const absl::StatusOr<DeclaredModel> model = DeclaredModel::Make(declaration, spec);
    return (model.ok() ? model->CheckGradient(outcome, {}) : model.status()).ToString();
  };

  EXPECT_EQ(check(2048), "OK");
  EXPECT_THAT(check(4096), testing::HasSubstr("5000 tensors without a gradient"));
}

}  // namespace
}  // namespace paceline
