#include "trainer/device/cuda/infiniband.h"

#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace paceline::device::cuda {
namespace {

// NCCL's buffers for a few dozen peers.
constexpr rlim_t kEnoughLockedBytes = rlim_t{1} << 30;

bool MayLockAnyAmount() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

std::string PrepareInfiniBand(const char* devices, const char* verbs) {
  const char* disabled = std::getenv("NCCL_IB_DISABLE");
  if (access(devices, F_OK) != 0 ||
      (disabled != nullptr && std::strtol(disabled, nullptr, 0) != 0)) {
    return "";
  }
  if (dlopen(verbs, RTLD_LAZY) == nullptr) {
    return std::string("this machine has RDMA devices but no ") + verbs +
           ", so NCCL will use TCP. Install libibverbs1 and ibverbs-providers";
  }
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur >= kEnoughLockedBytes || MayLockAnyAmount()) return "";
  return "this process may lock only " + std::to_string(limit.rlim_cur >> 10) +
         " KiB, too little for InfiniBand. Raise the container runtime's memlock limit, or run as "
         "root with IPC_LOCK: for other users that capability has no effect";
}

}  // namespace paceline::device::cuda
