#include "services/host/status_board.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "io/posix/socket.h"

namespace paceline {
namespace {

// A supervisor takes a read of no bytes for the socket's end, and would hear no later pulse.
TEST(StatusBoardTest, AProcessThatIsSlowToStartGivesASignOfLife) {
  auto [supervisor, process] = SocketPair(SOCK_SEQPACKET);
  const StatusBoard board(std::move(process));

  pollfd readable{.fd = supervisor.get(), .events = POLLIN};
  ASSERT_EQ(poll(&readable, 1, /*timeout=*/-1), 1);
  std::array<char, 64> bytes{};
  const ssize_t size = recv(supervisor.get(), bytes.data(), bytes.size(), 0);

  ASSERT_GT(size, 0);
  pb::Pulse pulse;
  ASSERT_TRUE(pulse.ParseFromArray(bytes.data(), static_cast<int>(size)));
  EXPECT_FALSE(pulse.has_status());
  EXPECT_EQ(pulse.stuck(), "");
}

}  // namespace
}  // namespace paceline
