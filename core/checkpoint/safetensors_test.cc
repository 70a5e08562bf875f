#include "core/checkpoint/test_support.h"

namespace paceline::storage_testing {
namespace {

using SafetensorsTest = StorageTest;

TEST_F(SafetensorsTest, AModelHasExactlyTheBytesOfTheFormat) {
  model_.mutable_tensors(0)->set_name("z");
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  const std::string header = R"({"__metadata__":{"format":"pt"},)"
                             R"("t1":{"data_offsets":[0,12],"dtype":"F32","shape":[3]},)"
                             R"("z":{"data_offsets":[12,20],"dtype":"F32","shape":[2]}}  )";
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  const auto data = std::bit_cast<std::array<char, 20>>(std::array<float, 5>{17, 18, 19, 1, 2});
  // From another implementation of SHA-256.
  EXPECT_EQ(directory.WriteModel()().value(),
            "232a03e545c5ba2a0e102e1a8cce7d37ace5d75cccae3dea30cbb34fe3e32f0c");
  EXPECT_EQ(files_.PeekDurable("/out/model.safetensors"),
            std::string(length.data(), 8) + header + std::string(data.data(), 20));
}

TEST_F(SafetensorsTest, ABadFileIsRefusedWithTheCause) {
  const auto entry = [](const std::string& dtype, const std::string& shape, int end) {
    return R"({"w":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[0,)" +
           std::to_string(end) + "]}}";
  };
  ASSERT_OK(ReadHeader(entry("F32", "[2]", 8), 8));
  EXPECT_TRUE(Fails(ReadHeader(entry("F32", "[2]", 8), 7), kInvalidArgument, "past the end"));
  EXPECT_TRUE(Fails(ReadHeader(entry("F32", "[3]", 8), 8), kInvalidArgument, "do not fit"));
  EXPECT_TRUE(Fails(ReadHeader(entry("U16", "[4]", 8), 8), kInvalidArgument, "w is U16"));
  EXPECT_TRUE(Fails(ReadHeader(entry("F32", "[-2]", 8), 8), kInvalidArgument, "lacks"));
  EXPECT_TRUE(Fails(ReadHeader(R"({"w":3})", 0), kInvalidArgument, "lacks"));
  EXPECT_TRUE(Fails(ReadHeader(std::string(100000, '['), 0), kInvalidArgument, "JSON object"));
  files_.Put("/m", "not a model at all");
  EXPECT_TRUE(Fails(OpenWeights(files_, "/m").status(), kInvalidArgument, "header claims"));
}

TEST_F(SafetensorsTest, AModelImportsIntoTheSameModelAndNoOther) {
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  const std::string digest = directory.WriteModel()().value();
  const StoredWeights weights = OpenWeights(files_, "/out/model.safetensors").value();
  const auto writer = directory.BeginCheckpoint()().value();
  EXPECT_TRUE(Fails(Import::Match(weights, ModelOf({2, 4})).status(), kFailedPrecondition,
                    "its t1 has shape [3], and the job's has [4]"));
  EXPECT_TRUE(Fails(Import::Match(weights, ModelOf({2})).status(), kFailedPrecondition, "no t1"));

  // In pieces that cut through the tensors.
  const Import import = Import::Match(weights, model_).value();
  for (uint64_t i = 0; i < kBlockFloats; ++i) {
    std::array<std::byte, sizeof(float)> piece{};
    ASSERT_OK(import.Overlay(i, piece));
    ASSERT_OK(writer->Append(piece));
  }
  pb::Manifest manifest = *directory.newest();
  manifest.set_step(2);
  ASSERT_OK(CommitWritten(directory, writer, manifest));
  EXPECT_EQ(directory.WriteModel()().value(), digest);
}

// Three bytes, a tied parameter, a hidden buffer, three halves and a count.
pb::Declaration MixedModel() {
  pb::Declaration model = ModelOf({3, 2, 2, 3, 1});
  for (const int i : {0, 2, 3, 4}) model.mutable_tensors(i)->set_kind(pb::TensorInfo::KIND_BUFFER);
  model.mutable_tensors(0)->set_dtype(pb::TensorInfo::DTYPE_U8);
  model.mutable_tensors(1)->add_aliases("tied");
  model.mutable_tensors(2)->set_hidden(true);
  model.mutable_tensors(3)->set_dtype(pb::TensorInfo::DTYPE_BF16);
  model.mutable_tensors(4)->set_dtype(pb::TensorInfo::DTYPE_I64);
  return model;
}

TEST_F(SafetensorsTest, AModelHasEachNameButNoHiddenTensorAndEveryTypeIsAligned) {
  model_ = MixedModel();
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  ASSERT_OK(directory.WriteModel()().status());
  const std::string file = Text("/out/model.safetensors");
  EXPECT_THAT(file, HasSubstr(R"("t0":{"data_offsets":[30,33],"dtype":"U8","shape":[3]},)"
                              R"("t1":{"data_offsets":[8,16],"dtype":"F32","shape":[2]},)"
                              R"("t3":{"data_offsets":[24,30],"dtype":"BF16","shape":[3]},)"
                              R"("t4":{"data_offsets":[0,8],"dtype":"I64","shape":[1]},)"
                              R"("tied":{"data_offsets":[16,24],"dtype":"F32","shape":[2]}})"));
  const std::string flat = Text(PathOf(1) + "/arrays.bin");
  EXPECT_THAT(file,
              testing::EndsWith(flat.substr(256, 8) + flat.substr(64, 8) + flat.substr(64, 8) +
                                flat.substr(192, 6) + flat.substr(0, 3)));
}

TEST_F(SafetensorsTest, AnImportReplacesExactlyTheBytesOfTheExportedTensors) {
  model_ = MixedModel();
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  ASSERT_OK(directory.WriteModel()().status());
  const std::string flat = Text(PathOf(1) + "/arrays.bin");
  std::string expected(flat.size(), '?');
  for (const Range bytes : {Range{0, 3}, Range{64, 72}, Range{192, 198}, Range{256, 264}}) {
    expected.replace(bytes.begin, bytes.size(), flat, bytes.begin, bytes.size());
  }
  for (const std::string& path : {std::string("/out/model.safetensors"), PathOf(1)}) {
    const Import import = Import::Match(OpenWeights(files_, path).value(), model_).value();
    std::string weights(flat.size(), '?');
    for (uint64_t i = 0; i < kBlockFloats; ++i) {
      ASSERT_OK(import.Overlay(i, std::as_writable_bytes(std::span(weights).subspan(4 * i, 4))));
    }
    EXPECT_TRUE(weights == expected) << path;
  }
}

TEST_F(SafetensorsTest, AnImportNeedsOneNameOfATiedTensorAndTheSameTypes) {
  model_ = MixedModel();
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  StoredWeights weights = OpenWeights(files_, PathOf(1)).value();
  const auto match = [&] { return Import::Match(weights, model_).status(); };
  const auto drop = [&](const std::string& name) {
    std::erase_if(weights.tensors, [&](const auto& tensor) { return tensor.info.name() == name; });
  };
  drop("t1");
  ASSERT_OK(match());
  model_.mutable_tensors(3)->set_hidden(true);
  EXPECT_TRUE(Fails(match(), kFailedPrecondition, "the job has no t3"));
  model_ = MixedModel();
  model_.mutable_tensors(3)->set_dtype(pb::TensorInfo::DTYPE_F16);
  EXPECT_TRUE(Fails(match(), kFailedPrecondition, "its t3 is BF16, and the job's is F16"));
  drop("tied");
  EXPECT_TRUE(Fails(match(), kFailedPrecondition, "it lacks t1"));
}

}  // namespace
}  // namespace paceline::storage_testing
