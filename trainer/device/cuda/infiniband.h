// Where InfiniBand cannot be used, NCCL takes TCP without a word, or fails in the first exchange.
#pragma once

#include <string>

namespace paceline::device::cuda {

// Lets the process lock as much memory as it may. If the machine has RDMA devices that NCCL still
// cannot use, returns why and what to do.
std::string PrepareInfiniBand(const char* devices = "/dev/infiniband",
                              const char* verbs = "libibverbs.so.1");

}  // namespace paceline::device::cuda
