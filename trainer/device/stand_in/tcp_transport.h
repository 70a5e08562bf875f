// A Transport over TCP on loopback, with the manners of a non-blocking NCCL communicator.
//
// A call reaches its stream only during a later Poll(), so what is put there too soon overtakes it.
// Once a link has failed, transfers let their stream go on without having moved anything.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "trainer/device/device.h"
#include "trainer/device/stand_in/queue.h"
#include "trainer/device/stand_in/sockets.h"

namespace paceline::device::stand_in {

struct Meeting {
  std::string address;
  uint32_t rank = 0;
  uint32_t ranks = 0;
  Descriptor listener;  // For rank 0: the one that the address names.
  // As over NVLink, a lost peer is never reported, and holds the stream until the abort.
  bool silent = false;
  uint64_t megabits = 0;  // That it can send in a second, or 0 for no limit.
};

// The listener's port, and a number that keeps out the ranks of any other meeting.
std::string AddressOf(const Descriptor& listener);

std::unique_ptr<Transport> ConnectOverTcp(Meeting meeting, std::function<Queue&(Stream)> queue_of);

}  // namespace paceline::device::stand_in
