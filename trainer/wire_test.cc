// libpaceline's own encoding, against the protobuf library's.
#include "trainer/wire.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <array>
#include <stdexcept>
#include <tuple>

#include "proto/protocol.pb.h"

namespace paceline::trainer {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

constexpr paceline_optimizer kGroup = {PACELINE_RMSPROP, 1, 0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
constexpr const char* kGroupText = R"(groups {
  algorithm: ALGORITHM_RMSPROP nesterov: true centered: true lr: 1 weight_decay: 2 momentum: 3
  dampening: 4 beta1: 5 beta2: 6 eps: 7 alpha: 8 lr_decay: 9 initial_accumulator_value: 10 })";

pb::Message FromText(const std::string& text) {
  pb::Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

void ExpectSays(const std::string& bytes, const std::string& text) {
  pb::Message message;
  ASSERT_TRUE(message.ParseFromString(bytes));
  EXPECT_EQ(message.DebugString(), FromText(text).DebugString());
}

template <typename Body>
Body Heard(const std::string& text) {
  return std::get<Body>(Decode(FromText(text).SerializeAsString()));
}

TEST(WireTest, EncodesADeclaration) {
  constexpr std::array<uint64_t, 2> kShape = {uint64_t{1} << 33, 3};
  const std::array<paceline_tensor, 2> tensors = {
      {{"w", kShape.data(), 2, 1}, {"s", nullptr, 0, 0}}};
  ExpectSays(EncodeDeclaration({tensors.data(), &kGroup, 2, 1, 0.5, 0.25, 100, 10, 7, 0, 1}),
             std::string(R"(declaration {
               tensors { name: "w" shape: [8589934592, 3] group: 1 } tensors { name: "s" }
               clip_grad_norm: 0.5 clip_grad_value: 0.25 data_size: 100 batch_size: 10 steps: 7
               drop_last: true )") +
                 kGroupText + "}");
}

TEST(WireTest, RefusesANameThatIsNotText) {
  const paceline_tensor tensor{"\xff"};
  EXPECT_THROW(EncodeDeclaration({.tensors = &tensor, .tensor_count = 1}), std::invalid_argument);
}

TEST(WireTest, EncodesOutcomes) {
  constexpr std::array<uint8_t, 3> kAbsent = {1, 0, 1};
  const paceline_outcome outcome{64, kAbsent.data(), &kGroup};
  ExpectSays(
      EncodeOutcome(&outcome, 3, 1, {{"loss", 0.5}}),
      std::string(R"(outcome { weight: 64 absent: [0, 2] logged { key: "loss" value: 0.5 })") +
          kGroupText + "}");
  ExpectSays(EncodeOutcome(nullptr, 3, 1, {}), "outcome {}");
}

TEST(WireTest, EncodesWhatAProgramOfStagesSays) {
  const char* alias = "b";
  const paceline_tensor tensor{"a", nullptr, 0, 0, PACELINE_BUFFER, PACELINE_C64, &alias, 1, 1};
  ExpectSays(EncodeDeclaration({.tensors = &tensor, .tensor_count = 1}),
             "declaration { tensors { name: 'a' kind: KIND_BUFFER dtype: DTYPE_C64 aliases: 'b' "
             "hidden: true } }");
  ExpectSays(
      EncodeStage({PACELINE_LOOP, 1, 2, 3, 4, 5, 6, 0, 1}),
      "stage { step: 1 steps: 2 data_size: 3 batch_size: 4 epoch: 5 batch: 6 drop_last: true }");
  ExpectSays(EncodeStage({PACELINE_CALL}), "stage { kind: KIND_ONCE }");
  constexpr uint64_t kUpdates = 7;
  const paceline_outcome outcome{.data = "a\0b", .data_bytes = 3, .updates = &kUpdates};
  ExpectSays(EncodeOutcome(&outcome, 1, 1, {}), R"(outcome { data: "a\0b" updates: 7 })");
  ExpectSays(EncodeResults({{"x", 2}}), "results { logged { key: 'x' value: 2 } }");
  ExpectSays(EncodeWarning("odd"), "warning: 'odd'");
}

TEST(WireTest, EncodesWhatTablesAndBucketsNeed) {
  const paceline_tensor table{.name = "t",
                              .kind = PACELINE_KEYED_TABLE,
                              .deviation = 2,
                              .admit_after = 3,
                              .evict_after = 4};
  const paceline_optimizer own{.algorithm = PACELINE_OWN, .options = "{}"};
  ExpectSays(EncodeDeclaration({&table, &own, 1, 1}),
             "declaration { groups { algorithm: ALGORITHM_OWN options: '{}' } tensors { name: 't' "
             "kind: KIND_KEYED_TABLE deviation: 2 admit_after: 3 evict_after: 4 } }");
  constexpr std::array<uint64_t, 1> kFive = {5};
  const IdList list{2, kFive};
  ExpectSays(EncodeLookup({&list, 1}, 9),
             R"(lookup { lists { tensor: 2 ids: "\5\0\0\0\0\0\0\0" } offset: 9 })");
  ExpectSays(EncodeOffer(3, 8), "offer { begin: 3 end: 8 }");
  const paceline_outcome outcome{.retract = 1};
  ExpectSays(EncodeOutcome(&outcome, 1, 1, {}, kFive), "outcome { rows: 5 retract: true }");
}

TEST(WireTest, EncodesWhereTheTimeWent) {
  ExpectSays(EncodeOutcome(nullptr, 1, 1, {}, {}, std::chrono::seconds(5)),
             "outcome { data_nanoseconds: 5000000000 }");
  ExpectSays(EncodeTraceEvents("{},"), "trace_events: '{},'");
}

TEST(WireTest, SaysAndHearsWhatAResidentModelNeeds) {
  ExpectSays(EncodeDeclaration({.resident = 1}, /*on_gpu=*/true),
             "declaration { resident: true on_gpu: true }");
  ExpectSays(EncodeAlive(), "alive: true");
  EXPECT_TRUE(IsCancellation(FromText("cancel: true").SerializeAsString()));
  EXPECT_FALSE(IsCancellation(FromText("task { step: 52 }").SerializeAsString()));
  EXPECT_EQ(Heard<Task>("task { kind: KIND_APPLY scale: 0.5 }").scale, 0.5);
  EXPECT_EQ(Heard<Task>("task { kind: KIND_MEET }").kind, kMeet);
  const auto task = Heard<Task>(R"(task { kind: KIND_REDUCE reduction {
    group: 9 address: "a\0" rank: 1 ranks: 3 unordered: true timeout_seconds: 2
    shares { rank: 2 weight: 0.25 absent: [1, 4] retracted: true } shares {} } })");
  EXPECT_EQ(task.kind, kReduce);
  EXPECT_THAT(task.reduction, FieldsAre(9, std::string("a\0", 2), 1, 3,
                                        ElementsAre(FieldsAre(2, 0.25, ElementsAre(1, 4), true),
                                                    FieldsAre(0, 0, ElementsAre(), false)),
                                        true, std::chrono::seconds(2)));

  device::Reduced reduced{.finite = false, .trouble = "cut"};
  reduced.squares.Add(6.25);
  pb::Message message;
  ASSERT_TRUE(message.ParseFromString(EncodeReduced(reduced)));
  EXPECT_THAT(message.outcome().squares(), testing::ElementsAreArray(reduced.squares.digits()));
  EXPECT_TRUE(message.outcome().nonfinite());
  EXPECT_EQ(message.outcome().trouble(), "cut");
}

TEST(WireTest, AnyBytesMakeAnError) { ExpectSays(EncodeError("a\xff"), "error: 'a\uFFFD'"); }

TEST(WireTest, DecodesWhatAWorkerSends) {
  EXPECT_THAT(
      Heard<Welcome>("job: 9 welcome { seed: 5 trainer: 3 threads: 2 spec: '{}' micro_batches: 4 "
                     "programs: ['a.sh', 'b.py'] replicated: true job: 7 }"),
      FieldsAre(5, 3, 2, "{}", 4, ElementsAre("a.sh", "b.py"), false, true, 7));
  EXPECT_THAT(Heard<Placement>("placement { offsets: [0, 16] floats: 4096 initial_floats: 5000 }"),
              FieldsAre(ElementsAre(0, 16), 4096, 5000));
  EXPECT_THAT(Heard<Mapping>("mapping {}"), FieldsAre(0));
  const auto task = Heard<Task>(
      "task { kind: KIND_FINISH step: 8 weights_step: 7 micro_batch: 2 seed: 6 samples: [4, 1] "
      "chief: true data: 'x' absent: [3] offer: true batch: 5 profile: true grad_norm: 1.5 "
      "gathered: ['g'] folds: 3 recompute: true }");
  EXPECT_THAT(std::tie(task.kind, task.step, task.micro_batch, task.seed, task.samples, task.chief,
                       task.data, task.weights_step),
              FieldsAre(PACELINE_FINISH, 8, 2, 6, ElementsAre(4, 1), true, "x", 7));
  EXPECT_THAT(std::tie(task.absent, task.offer, task.batch, task.profile, task.scale,
                       task.grad_norm, task.gathered, task.folds, task.fingerprint, task.recompute),
              FieldsAre(ElementsAre(3), true, 5, true, 0, 1.5, ElementsAre("g"), 3, false, true));
  EXPECT_THROW(Heard<Task>("pull {}"), std::runtime_error);
}

}  // namespace
}  // namespace paceline::trainer
