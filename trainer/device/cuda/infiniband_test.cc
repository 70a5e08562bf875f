#include "trainer/device/cuda/infiniband.h"

#include <sys/resource.h>
#include <unistd.h>

#include <string>

#include "trainer/device/cuda/testing.h"

namespace paceline::device::cuda {
namespace {

TEST(InfiniBandTest, IsSilentWithoutDevicesAndNamesAMissingLibrary) {
  EXPECT_EQ(PrepareInfiniBand("/no/such/folder", "libnone.so"), "");
  EXPECT_THAT(PrepareInfiniBand("/", "libnone.so"), testing::HasSubstr("no libnone.so"));
}

TEST(InfiniBandTest, RaisesTheLimitOnLockedMemoryAndSaysIfThatIsTooLittle) {
  const auto as_a_user = [] {
    const rlimit limit{.rlim_cur = 4 << 10, .rlim_max = 64 << 10};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (getuid() == 0 && setuid(65532) != 0)) {
      return std::string("the test cannot limit itself");
    }
    return PrepareInfiniBand("/", "libc.so.6");
  };
  ExpectInNewProcess(as_a_user, "may lock only 64 KiB");
}

}  // namespace
}  // namespace paceline::device::cuda
