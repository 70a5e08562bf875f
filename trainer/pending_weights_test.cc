#include "trainer/pending_weights.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <string>

#include "core/model/blocks.h"
#include "proto/protocol.pb.h"
#include "trainer/mapped.h"
#include "trainer/write_guard.h"

namespace paceline::trainer {
namespace {

constexpr uint64_t kBlockBytes = kBlockFloats * sizeof(float);

Channel ChannelOver(int socket) {
  setenv(kSocketVariable, std::to_string(socket).c_str(), /*replace=*/1);
  return {};
}

TEST(PendingWeights, GivesEachRunAsSoonAsItIsFinal) {
  std::array<int, 2> sockets{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
  Channel worker = ChannelOver(sockets[0]);
  Channel trainer = ChannelOver(sockets[1]);
  const Mapped memory(Map(nullptr, 4 * kBlockBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                      Unmap{4 * kBlockBytes});
  const std::span weights(memory.get(), 4 * kBlockFloats);
  GuardAgainstWrites(std::as_writable_bytes(weights));
  PendingWeights pending(trainer, weights);
  const auto leave_pending = [&](const RangeSet& floats) {
    pb::Message message;
    floats.WriteBounds(*message.mutable_pending()->mutable_bounds());
    worker.Send(message.SerializeAsString());
  };

  // Of the last three blocks, the middle one is final at once, and the last comes next.
  const float* second = &weights[kBlockFloats];
  const RangeSet ends = RangeSet(Range{0, kBlockBytes}) | Range{2 * kBlockBytes, 3 * kBlockBytes};
  const Range first_two{0, 2 * kBlockFloats};
  const Range last{3 * kBlockFloats, 4 * kBlockFloats};
  pending.Hide(RangeSet(first_two) | last);
  leave_pending(RangeSet(Range{kBlockFloats, 2 * kBlockFloats}) | last);
  leave_pending(Range{kBlockFloats, 2 * kBlockFloats});
  leave_pending({});

  const float elsewhere = 0;
  EXPECT_EQ(pending.AwaitSome(&elsewhere, Range{0, 4}), RangeSet(Range{0, 4}));
  EXPECT_EQ(pending.AwaitSome(second, Range{0, 3 * kBlockBytes}),
            RangeSet(Range{kBlockBytes, 2 * kBlockBytes}));
  EXPECT_EQ(pending.AwaitSome(second, ends), RangeSet(Range{2 * kBlockBytes, 3 * kBlockBytes}));
  EXPECT_EQ(pending.AwaitSome(second, Range{0, kBlockBytes}), RangeSet(Range{0, kBlockBytes}));
  GuardAgainstWrites({});
}

}  // namespace
}  // namespace paceline::trainer
