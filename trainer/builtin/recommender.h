// An MLP under squared error, over the embeddings of a sample's categorical columns and its
// standardized numeric ones. docs/models.md has the same model in PyTorch.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "trainer/builtin/blas.h"
#include "trainer/builtin/csv.h"
#include "trainer/builtin/model.h"

namespace paceline {

struct RecommenderData {
  CsvSamples train;
  std::optional<CsvSamples> test;
};

// Every error is in the user's input, and names the file and the cause.
absl::StatusOr<RecommenderData> ReadRecommenderData(const pb::Recommender& spec,
                                                    const pb::Csv& files);

// Its result, if there are test samples, is "testRmse".
std::unique_ptr<Model> MakeRecommender(const pb::Recommender& spec, RecommenderData data,
                                       Blas blas);

}  // namespace paceline
