#include "services/worker/costs.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "core/base/random.h"
#include "core/state/tables/rows.h"
#include "io/posix/event_loop.h"
#include "io/posix/memory.h"
#include "io/posix/socket.h"
#include "kernels/optimizer.h"

namespace paceline {
namespace {

constexpr int kTries = 3;

// The quickest of a few tries, each of which does `count` things.
template <typename Work>
double NanosecondsEach(uint64_t count, Work work) {
  Duration best = Duration::max();
  for (uint64_t i = 0; i < kTries; ++i) {
    const Time start = EventLoop::Now();
    work(i);
    best = std::min(best, EventLoop::Now() - start);
  }
  return static_cast<double>(best.count()) / static_cast<double>(count);
}

// What a server does for a row in a step: reads it, sums its gradient and updates it.
double TimeRows(const Slice& table, uint64_t width) {
  constexpr uint64_t kRows = 4096;
  std::vector<uint64_t> ids(kRows);
  std::vector<float*> rows(kRows);
  std::vector<float> values(kRows * width);
  RowSum sum;
  return NanosecondsEach(kRows, [&](uint64_t attempt) {
    for (uint64_t i = 0; i < kRows; ++i) {
      ids[i] = Draw(width, attempt, i);
      rows[i] = table.floats() + ids[i] % (table.size() / sizeof(float) / width) * width;
      std::copy_n(rows[i], width, &values[i * width]);
    }
    const RowSum::Term term{.rows = {ids, values.data()}};
    sum.Compute({&term, 1}, width, 1);
    kernels::UpdateRows({.lr = 1}, 1, sum.rows().values, {}, rows, width);
  });
}

// One way, with the receiver's waking up.
double TimeMessages() {
  constexpr uint64_t kRoundTrips = 50;
  const auto [ours, theirs] = SocketPair(SOCK_SEQPACKET);
  const auto pass = [](int socket) { return send(socket, "", 1, MSG_NOSIGNAL) == 1; };
  const auto await = [](int socket) {
    pollfd readable{.fd = socket, .events = POLLIN};
    char byte = 0;
    return poll(&readable, 1, -1) == 1 && recv(socket, &byte, 1, 0) == 1;
  };
  const std::jthread echo([&, socket = theirs.get()] {
    while (await(socket) && pass(socket)) {
    }
  });
  const double time = NanosecondsEach(2 * kRoundTrips, [&, socket = ours.get()](uint64_t) {
    for (uint64_t i = 0; i < kRoundTrips && pass(socket) && await(socket);) ++i;
  });
  shutdown(ours.get(), SHUT_RDWR);
  return time;
}

}  // namespace

pb::Costs MeasureCosts() {
  constexpr uint64_t kNarrow = 16;
  constexpr uint64_t kWide = 128;
  const Slice table = AllocatePrivate(32 << 20);
  std::ranges::fill(table.bytes(), std::byte{});
  const double narrow = TimeRows(table, kNarrow);
  const double wide = TimeRows(table, kWide);
  pb::Costs costs;
  costs.set_byte(std::max(0.0, wide - narrow) / ((kWide - kNarrow) * sizeof(float)));
  costs.set_row(std::max(0.0, narrow - costs.byte() * kNarrow * sizeof(float)));
  costs.set_message(TimeMessages());
  return costs;
}

}  // namespace paceline
