// What the tests of the built-in models and their data share.
#pragma once

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/random.h"
#include "proto/job.pb.h"
#include "trainer/builtin/model.h"

namespace paceline {

using Bytes = std::vector<uint8_t>;

inline Bytes Gzip(Bytes plain) {
  z_stream stream = {};
  EXPECT_EQ(deflateInit2(&stream, 6, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY), Z_OK);
  Bytes packed(deflateBound(&stream, plain.size()) + 16);
  stream.next_in = plain.data();
  stream.avail_in = plain.size();
  stream.next_out = packed.data();
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline pb::JobSpec Spec(const std::string& text) {
  pb::JobSpec spec;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &spec));
  return spec;
}

// A model's tensors, each after `gap` unused floats. It starts as NaNs, which nothing may read.
struct Buffer {
  explicit Buffer(const Model& model, size_t gap = 0) {
    for (const ModelTensor& tensor : model.tensors()) {
      offsets.push_back(values.size() + gap);
      values.resize(offsets.back() + tensor.size(), std::nanf(""));
    }
  }
  Model::Input in() const { return {values.data(), offsets}; }
  Model::Output out() { return {values.data(), offsets}; }

  std::vector<float> values;
  std::vector<uint64_t> offsets;
};

inline std::vector<uint64_t> Samples(size_t count) {
  std::vector<uint64_t> samples(count);
  std::iota(samples.rbegin(), samples.rend(), 0);
  return samples;
}

inline testing::Matcher<ModelTensor> IsTensor(
    const std::string& name, const std::vector<uint64_t>& shape,
    ModelTensor::Kind kind = ModelTensor::Kind::kParameter) {
  return testing::FieldsAre(name, shape, kind, testing::_, testing::_, testing::_);
}

// Tables that have a row for any id. Reading one that was not prefetched fails the test.
struct FakeRows final : TableRows {
  using Place = std::tuple<size_t, int64_t, size_t>;  // Table, id and column.

  static float Value(size_t table, int64_t id, size_t column) {
    return 2 * UnitFloat(Draw(77, table, id, column)) - 1;
  }

  absl::Status Prefetch(std::span<const Ids> lists) override {
    ++prefetches;
    for (const auto& [table, ids] : lists) {
      for (const int64_t id : ids) fetched.emplace(table, id);
    }
    return absl::OkStatus();
  }

  absl::Status Gather(const Ids& ids, std::span<float> rows) override {
    const size_t width = rows.size() / ids.ids.size();
    for (const int64_t id : ids.ids) EXPECT_TRUE(fetched.contains({ids.table, id})) << id;
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = Value(ids.table, ids.ids[i / width], i % width);
    read[ids.table].insert(read[ids.table].end(), ids.ids.begin(), ids.ids.end());
    return gathered;
  }

  absl::Status Scatter(const Ids& ids, std::span<const float> rows) override {
    const size_t width = rows.size() / ids.ids.size();
    for (size_t i = 0; i < rows.size(); ++i) {
      gradient[{ids.table, ids.ids[i / width], i % width}] += rows[i];
    }
    return absl::OkStatus();
  }

  absl::Status gathered;
  int prefetches = 0;
  std::set<std::pair<size_t, int64_t>> fetched;
  std::map<size_t, std::vector<int64_t>> read;
  std::map<Place, double> gradient;
};

// The loss, where the tables do not matter.
inline std::optional<double> Compute(Model& model, const Model::MicroBatch& micro_batch,
                                     const Buffer& weights, Buffer& gradient) {
  FakeRows rows;
  return model.Compute(micro_batch, weights.in(), gradient.out(), rows).value();
}

}  // namespace paceline
