#include "core/spec/json.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/dynamic_message.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "proto/job.pb.h"

namespace paceline {
namespace {

using google::protobuf::TextFormat;

// A proto3 message with the types that the job does not have.
constexpr char kSchema[] = R"pb(
  name: "sample.proto"
  syntax: "proto3"
  enum_type {
    name: "JobState"
    value { name: "JOB_STATE_NEW" number: 0 }
    value { name: "DONE" number: 1 }
  }
  message_type {
    name: "Sample"
    field { name: "big_count" number: 1 type: TYPE_UINT64 }
    field { name: "loss" number: 2 type: TYPE_FLOAT }
    field { name: "state" number: 3 type_name: "JobState" }
    field { name: "blob" number: 4 type: TYPE_BYTES }
    field { name: "ids" number: 5 type: TYPE_UINT32 label: LABEL_REPEATED }
    field { name: "flags" number: 6 type_name: "FlagsEntry" label: LABEL_REPEATED }
    field { name: "next" number: 7 type_name: "Sample" }
    field { name: "maybe" number: 8 type: TYPE_INT32 oneof_index: 0 proto3_optional: true }
    oneof_decl { name: "_maybe" }
    nested_type {
      name: "FlagsEntry"
      options { map_entry: true }
      field { name: "key" number: 1 type: TYPE_INT32 }
      field { name: "value" number: 2 type: TYPE_BOOL }
    }
  }
)pb";

std::string SampleToJson(const std::string& text, int indent = 0) {
  google::protobuf::FileDescriptorProto schema;
  EXPECT_TRUE(TextFormat::ParseFromString(kSchema, &schema));
  google::protobuf::DescriptorPool pool;
  google::protobuf::DynamicMessageFactory factory;
  const std::unique_ptr<google::protobuf::Message> sample(
      factory.GetPrototype(pool.BuildFile(schema)->message_type(0))->New());
  EXPECT_TRUE(TextFormat::ParseFromString(text, sample.get()));
  return ToJson(*sample, indent);
}

std::string NumberToJson(double value) {
  pb::Sgd sgd;
  sgd.set_lr(value);
  return FieldToJson(sgd, *sgd.GetDescriptor()->FindFieldByName("lr"));
}

TEST(ToJson, WritesZerosOnlyOfFieldsWithoutPresence) {
  EXPECT_EQ(SampleToJson(""),
            R"({"bigCount":0,"loss":0,"state":"new","blob":"","ids":[],"flags":{}})");
  EXPECT_EQ(ToJson(pb::Workers()), "{}");
}

TEST(ToJson, WritesEveryType) {
  EXPECT_EQ(SampleToJson(R"(big_count: 18446744073709551615 loss: 0.1 state: DONE blob: "\377a"
                            ids: [1, 4294967295] flags { key: 2 } flags { key: 1 value: true }
                            next { state: 9 loss: nan } maybe: 0)"),
            R"({"bigCount":18446744073709551615,"loss":0.1,"state":"done","blob":"/2E=",)"
            R"("ids":[1,4294967295],"flags":{"1":true,"2":false},)"
            R"("next":{"bigCount":0,"loss":null,"state":9,"blob":"","ids":[],"flags":{}},)"
            R"("maybe":0})");
}

TEST(ToJson, Indents) {
  EXPECT_EQ(SampleToJson("ids: [1, 2]", 2), R"({
  "bigCount": 0,
  "loss": 0,
  "state": "new",
  "blob": "",
  "ids": [
    1,
    2
  ],
  "flags": {}
})");
}

TEST(ToJson, WritesTheFewestDigitsThatReadBack) {
  const std::pair<double, std::string> cases[] = {
      {0.1, "0.1"},           {0.1 + 0.2, "0.30000000000000004"}, {100000, "100000"},
      {1e-8, "1e-08"},        {1798179619.125, "1798179619.125"}, {-HUGE_VAL, "null"},
      {0.000649, "0.000649"}, {1e15, "1000000000000000"},         {-0.0, "-0"},
  };
  for (const auto& [value, text] : cases) EXPECT_EQ(NumberToJson(value), text);
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const auto value = std::bit_cast<double>(random());
    if (!std::isfinite(value)) continue;
    ASSERT_EQ(std::strtod(NumberToJson(value).c_str(), nullptr), value);
  }
}

TEST(ToJson, EscapesTextAndReplacesInvalidUtf8) {
  const std::pair<std::string, std::string> cases[] = {
      {std::string("\"\\\n\0\x1f", 5), R"(\"\\\n\u0000\u001f)"},
      {"é数😀", "é数😀"},
      {"\t\r\\t \" 1.0", R"(\u0009\u000d\\t \" 1.0)"},
      {"a\xFFz", "a\ufffdz"},
      {"\xE6\x95", "\ufffd\ufffd"},                      // Cut short.
      {"\xE0\x80\xAF", "\ufffd\ufffd\ufffd"},            // Overlong.
      {"\xED\xA0\x80", "\ufffd\ufffd\ufffd"},            // A surrogate.
      {"\xF4\x90\x80\x80", "\ufffd\ufffd\ufffd\ufffd"},  // Past U+10FFFF.
  };
  for (const auto& [text, escaped] : cases) {
    pb::Idx idx;
    idx.set_directory(text);
    EXPECT_EQ(ToJson(idx), "{\"directory\":\"" + escaped + "\"}");
  }
}

}  // namespace
}  // namespace paceline
