#include "core/state/tensor_records.h"

#include <gmock/gmock.h>

#include <array>
#include <cstring>
#include <string>

#include "core/model/contents.h"

namespace paceline {
namespace {

using testing::ElementsAre;

constexpr uint32_t kArrays = 3;

// Holders update the first tensor. The others are the replicas' own.
Layout Tensors(std::initializer_list<uint64_t> sizes) {
  pb::Declaration model;
  model.set_replicated(true);
  model.add_groups()->set_algorithm(pb::Hyperparameters::ALGORITHM_ADAM);
  model.add_groups()->set_algorithm(pb::Hyperparameters::ALGORITHM_OWN);
  for (const uint64_t size : sizes) {
    pb::TensorInfo& tensor = *model.add_tensors();
    tensor.add_shape(size);
    tensor.set_group(model.tensors_size() > 1 ? 1 : 0);
  }
  return Layout(model);
}

std::string Record(uint64_t tensor, uint64_t array, const std::string& data) {
  const std::array<uint64_t, 4> head = {tensor, array, 0, data.size()};
  std::string record(kRecordUnitBytes, 0);
  std::memcpy(record.data(), head.data(), sizeof head);
  record += data;
  return record.append(-record.size() % kRecordUnitBytes, 0);
}

TEST(TensorRecordsTest, OnlyWhatFitsItsTensorPasses) {
  const Layout layout = Tensors({2, 3});
  const auto passes = [&](const std::string& bytes) {
    return ReadRecords(HeapCopy(bytes), layout, kArrays).ok();
  };
  EXPECT_TRUE(passes(Record(0, kGradientArray, "12345678") + Record(0, 2, "") +
                     Record(1, 0, "123456789012") + Record(kNoTensor, kOwnStateArray, "x")));
  EXPECT_FALSE(passes(Record(0, 0, "1234")));
  EXPECT_FALSE(passes(Record(0, kArrays, "12345678")));
  EXPECT_FALSE(passes(Record(0, kOwnStateArray, "x")));
  EXPECT_FALSE(passes(Record(1, 1, "123456789012")));
  EXPECT_FALSE(passes(Record(2, kOwnStateArray, "x")));
  EXPECT_FALSE(passes(Record(1, kOwnStateArray, "x").substr(0, kRecordUnitBytes)));
}

TEST(TensorRecordsTest, AFilterWritesNoDataOfAnotherHolders) {
  const Layout layout = Tensors({2, 3, 3});
  const std::string all = Record(1, kOwnStateArray, std::string(100, 'a')) +
                          Record(2, kOwnStateArray, "b") + Record(kNoTensor, kOwnStateArray, "c");
  const Slice kept = HeapSlice(all.size());
  OwnStateFilter filter(layout, layout.tensors()[2]);
  for (size_t at = 0; at < all.size(); at += kRecordUnitBytes) {
    filter.Copy(std::as_bytes(std::span(all).subspan(at, kRecordUnitBytes)), &kept.bytes()[at]);
  }

  const auto records = ReadRecords(kept, layout, kArrays);
  ASSERT_TRUE(records.ok());
  std::vector<std::string> data;
  for (const TensorRecord& record : *records) data.emplace_back(record.data.text());
  EXPECT_THAT(data, ElementsAre(std::string(100, 0), "b", "c"));
}

TEST(TensorRecordsTest, OwnStateIsSharedOutInWholeTensors) {
  const Layout layout = Tensors({2, 100, 20, 30, 50});
  std::vector<std::vector<uint32_t>> shares;
  for (const Range chunk : layout.OwnChunks(2)) shares.push_back(layout.OwnTensorsIn(chunk));
  EXPECT_THAT(shares, ElementsAre(ElementsAre(1), ElementsAre(2, 3, 4)));
}

}  // namespace
}  // namespace paceline
