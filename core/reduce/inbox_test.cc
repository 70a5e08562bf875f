#include "core/reduce/inbox.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "core/testing/heap.h"

namespace paceline {
namespace {

TEST(Inbox, ARepeatedBucketGetsNoPlaceOverTheFloatsOfItsDraft) {
  constexpr Range kChunk{0, 2 * kBlockFloats};
  constexpr Range kBucket{0, kBlockFloats};
  constexpr LinkId kLink{1};
  pb::Declaration model;
  model.add_tensors()->add_shape(kChunk.size());
  Heap env;
  Inbox inbox(env, model, kChunk);
  inbox.Expect(Step{1}, Step{1});

  pb::Message message;
  message.set_narrowed_floats(kBucket.size());
  message.mutable_part()->set_step(1);
  message.mutable_part()->mutable_claim()->set_results(1);
  const Bf16Codec codec(model);
  const std::vector<float> sent(kBucket.size(), 1.5F);
  const Slice place = inbox.Place(kLink, message, codec.PackedBytes(kBucket));
  ASSERT_FALSE(place.empty());
  codec.Pack(kBucket, sent.data(), place.bytes().data());
  ASSERT_TRUE(inbox.Receive(kLink, message, place));

  EXPECT_TRUE(inbox.Place(kLink, message, place.size()).empty());
  const std::vector<Draft> drafts = inbox.Drafts(Step{1});
  ASSERT_EQ(drafts.size(), 1);
  EXPECT_TRUE(std::equal(sent.begin(), sent.end(), drafts[0].dense.floats()));
}

}  // namespace
}  // namespace paceline
