#include "trainer/builtin/recommender.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/base/status_macros.h"
#include "trainer/builtin/layers.h"

namespace paceline {
namespace {

// The rows of this many test samples are fetched at once.
constexpr size_t kTestSamplesAtOnce = size_t{1} << 16;

// A column that never changes gets a deviation of 1.
std::pair<float, float> MeanAndDeviation(std::span<const float> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  const auto deviation = static_cast<float>(std::sqrt(squares / count));
  return {static_cast<float>(mean), deviation > 0 ? deviation : 1};
}

size_t InputsOf(const pb::Recommender& spec) {
  size_t inputs = spec.numeric_size();
  for (const pb::Recommender::Embedding& embedding : spec.embeddings()) inputs += embedding.width();
  return inputs;
}

// Its tensors are the layers', then the tables, then the numeric columns' means and deviations.
class Recommender final : public Model {
 public:
  Recommender(const pb::Recommender& spec, RecommenderData data, Blas blas)
      : spec_(spec),
        data_(std::move(data)),
        inputs_(InputsOf(spec)),
        layers_(inputs_, {spec.hidden().begin(), spec.hidden().end()}, 1, blas),
        ids_(spec.embeddings_size()) {}

  std::vector<ModelTensor> tensors() const override {
    std::vector<ModelTensor> tensors = layers_.Tensors("mlp.");
    for (int i = 0; i < spec_.embeddings_size(); ++i) {
      const pb::Recommender::Embedding& embedding = spec_.embeddings(i);
      tensors.push_back({.name = fmt::format("embeddings.{}.weight", i),
                         .shape = {0, WidthOf(i)},
                         .kind = ModelTensor::Kind::kKeyedTable,
                         .deviation = static_cast<float>(embedding.deviation()),
                         .admit_after = static_cast<uint32_t>(embedding.admit_after()),
                         .evict_after = static_cast<uint64_t>(embedding.evict_after())});
    }
    if (const uint64_t numeric = spec_.numeric_size(); numeric > 0) {
      tensors.push_back({"mean", {numeric}, ModelTensor::Kind::kConstant});
      tensors.push_back({"std", {numeric}, ModelTensor::Kind::kConstant});
    }
    return tensors;
  }

  uint64_t data_size() const override { return data_.train.size(); }
  bool shuffled() const override { return true; }

  void Initialize(uint64_t seed, Output weights) override {
    layers_.Initialize(seed, weights);
    // Otherwise the first steps would bend every weight towards the mean target.
    *weights[layers_.tensor_count() - 1] = MeanAndDeviation(data_.train.targets).first;
    for (size_t i = 0; i < data_.train.numbers.size(); ++i) {
      std::tie(weights[means()][i], weights[deviations()][i]) =
          MeanAndDeviation(data_.train.numbers[i]);
    }
  }

  absl::StatusOr<std::optional<double>> Compute(const MicroBatch& micro_batch, Input weights,
                                                Output gradient, TableRows& tables) override {
    const std::span<const uint64_t> samples = micro_batch.samples;
    const double scale = 1 / static_cast<double>(samples.size());
    const std::vector<TableRows::Ids> ids = LoadIds(data_.train, samples);
    RETURN_IF_ERROR(micro_batch.loaded());
    RETURN_IF_ERROR(tables.Prefetch(ids));
    double squares = 0;
    for (size_t first = 0; first < samples.size(); first += Layers::kMaxRows) {
      ASSIGN_OR_RETURN(const std::span<float> errors,
                       Errors(data_.train, samples, first, weights, tables));
      for (float& error : errors) {
        squares += double{error} * error;
        error = static_cast<float>(2 * scale * error);
      }
      const bool last = first + errors.size() == samples.size();
      RETURN_IF_ERROR(layers_.Backward(weights, gradient, /*accumulate=*/first > 0,
                                       last ? micro_batch.offer : nullptr));
      RETURN_IF_ERROR(Scatter(layers_.GradientOfInputs(weights), first, tables));
    }
    return squares * scale;
  }

  absl::StatusOr<std::vector<Result>> Evaluate(Input weights, TableRows& tables) override {
    if (!data_.test) return std::vector<Result>();
    const CsvSamples& test = *data_.test;
    std::vector<uint64_t> samples;
    double squares = 0;
    for (size_t done = 0; done < test.size(); done += samples.size()) {
      samples.resize(std::min(kTestSamplesAtOnce, test.size() - done));
      std::iota(samples.begin(), samples.end(), done);
      RETURN_IF_ERROR(tables.Prefetch(LoadIds(test, samples)));
      for (size_t first = 0; first < samples.size(); first += Layers::kMaxRows) {
        ASSIGN_OR_RETURN(const std::span<float> errors,
                         Errors(test, samples, first, weights, tables));
        for (const float error : errors) squares += double{error} * error;
      }
    }
    return std::vector<Result>{{"testRmse", std::sqrt(squares / static_cast<double>(test.size()))}};
  }

 private:
  size_t WidthOf(size_t column) const { return spec_.embeddings(static_cast<int>(column)).width(); }
  size_t means() const { return layers_.tensor_count() + ids_.size(); }
  size_t deviations() const { return means() + 1; }

  TableRows::Ids IdsOf(size_t column, size_t first, size_t count) const {
    return {layers_.tensor_count() + column, std::span(ids_[column]).subspan(first, count)};
  }

  std::vector<TableRows::Ids> LoadIds(const CsvSamples& set, std::span<const uint64_t> samples) {
    std::vector<TableRows::Ids> lists;
    for (size_t column = 0; column < ids_.size(); ++column) {
      ids_[column].clear();
      for (const uint64_t sample : samples) ids_[column].push_back(set.ids[column][sample]);
      lists.push_back(IdsOf(column, 0, samples.size()));
    }
    return lists;
  }

  // Each prediction minus its target, in place of the layers' outputs, for as many of the
  // prefetched samples from `first` on as one pass takes.
  absl::StatusOr<std::span<float>> Errors(const CsvSamples& set, std::span<const uint64_t> samples,
                                          size_t first, Input weights, TableRows& tables) {
    const size_t count = std::min(Layers::kMaxRows, samples.size() - first);
    float* inputs = layers_.Inputs(count).data();
    for (size_t column = 0; column < ids_.size(); ++column) {
      const size_t width = WidthOf(column);
      rows_.resize(count * width);
      RETURN_IF_ERROR(tables.Gather(IdsOf(column, first, count), rows_));
      for (size_t i = 0; i < count; ++i)
        std::copy_n(&rows_[i * width], width, inputs + i * inputs_);
      inputs += width;
    }
    for (size_t column = 0; column < set.numbers.size(); ++column) {
      for (size_t i = 0; i < count; ++i) {
        inputs[i * inputs_ + column] =
            (set.numbers[column][samples[first + i]] - weights[means()][column]) /
            weights[deviations()][column];
      }
    }
    const std::span<float> errors = layers_.Forward(weights);
    for (size_t i = 0; i < count; ++i) errors[i] -= set.targets[samples[first + i]];
    return errors;
  }

  absl::Status Scatter(std::span<const float> of_inputs, size_t first, TableRows& tables) {
    const size_t count = of_inputs.size() / inputs_;
    size_t offset = 0;
    for (size_t column = 0; column < ids_.size(); ++column) {
      const size_t width = WidthOf(column);
      rows_.resize(count * width);
      for (size_t i = 0; i < count; ++i) {
        std::copy_n(&of_inputs[i * inputs_ + offset], width, &rows_[i * width]);
      }
      RETURN_IF_ERROR(tables.Scatter(IdsOf(column, first, count), rows_));
      offset += width;
    }
    return absl::OkStatus();
  }

  const pb::Recommender spec_;
  const RecommenderData data_;
  const size_t inputs_;
  Layers layers_;
  std::vector<std::vector<int64_t>> ids_;  // For each table, those of the prefetched samples.
  std::vector<float> rows_;
};

}  // namespace

absl::StatusOr<RecommenderData> ReadRecommenderData(const pb::Recommender& spec,
                                                    const pb::Csv& files) {
  CsvColumns columns = {.numeric = {spec.numeric().begin(), spec.numeric().end()},
                        .target = spec.target(),
                        .decimal_comma = files.decimal_comma()};
  if (files.has_reader_version()) columns.reader_version = files.reader_version();
  for (const pb::Recommender::Embedding& embedding : spec.embeddings()) {
    columns.categorical.push_back({embedding.column(), embedding.text()});
  }
  RecommenderData data;
  ASSIGN_OR_RETURN(data.train, ReadCsv(files.train(), columns));
  if (files.has_test()) {
    ASSIGN_OR_RETURN(data.test, ReadCsv(files.test(), columns));
  }
  return data;
}

std::unique_ptr<Model> MakeRecommender(const pb::Recommender& spec, RecommenderData data,
                                       Blas blas) {
  return std::make_unique<Recommender>(spec, std::move(data), blas);
}

}  // namespace paceline
