#include "trainer/device/cuda/nccl_transport.h"

#include <array>
#include <vector>

#include "trainer/device/cuda/fakes/fixture.h"

namespace paceline::device::cuda {
namespace {

using fakes::Locked;
using testing::ElementsAre;
using testing::HasSubstr;
using Transfers = std::vector<Transport::Transfer>;

// Two ranks, which one thread can drive because no call waits for a peer.
class NcclTransportTest : public fakes::OnFakes {
 protected:
  struct Rank {
    explicit Rank(int ordinal) : device(OpenGpu(ordinal)), stream(device->MakeStream()) {}

    void Settle() const {
      Until([this] { return transport->Poll(); });
    }
    bool Drained() const {
      const auto event = device->MakeEvent();
      event->Record(stream);
      return event->Happened();
    }

    std::unique_ptr<Device> device;
    Stream stream;
    std::unique_ptr<Transport> transport;
  };

  void SetUp() override { Import(FAKE_NCCL); }

  void Connect() {
    const std::string address = a_.device->MakeAddress();
    a_.transport = a_.device->Connect(address, 0, 2);
    b_.transport = b_.device->Connect(address, 1, 2);
    a_.Settle();
    b_.Settle();
  }
  void Swap() {
    a_.transport->Exchange(Transfers{{1, &value_, 4}}, Transfers{{1, &value_, 4}}, a_.stream);
  }

  float value_ = 0;
  Rank a_{0};
  Rank b_{1};
};

TEST_F(NcclTransportTest, ExchangesInOneGroup) {
  Connect();
  std::array<float, 4> a = {1, 2, 3, 0};
  std::array<float, 4> b = {0, 0, 0, 4};
  a_.transport->Exchange(Transfers{{1, &a[1], 8}}, Transfers{{1, &a[3], 4}}, a_.stream);
  EXPECT_EQ(Locked()->groups, 1);
  EXPECT_FALSE(a_.transport->Poll());
  a_.Settle();
  EXPECT_FALSE(a_.Drained());
  b_.transport->Exchange(Transfers{{0, &b[3], 4}}, Transfers{{0, &b[0], 8}}, b_.stream);
  b_.Settle();
  Until([&] { return a_.Drained() && b_.Drained(); });
  EXPECT_THAT(a, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(b, ElementsAre(2, 3, 0, 4));
}

TEST_F(NcclTransportTest, AddsInPlace) {
  Connect();
  std::array<float, 2> a = {1, 2};
  std::array<float, 2> b = {10, 20};
  a_.transport->AllReduce(a.data(), 2, a_.stream);
  b_.transport->AllReduce(b.data(), 2, b_.stream);
  a_.Settle();
  b_.Settle();
  Until([&] { return a_.Drained() && b_.Drained(); });
  EXPECT_THAT(a, ElementsAre(11, 22));
  EXPECT_THAT(b, ElementsAre(11, 22));
}

TEST_F(NcclTransportTest, GivesUpOnARankThatNeverComesAndConnectsAgain) {
  a_.transport = a_.device->Connect(a_.device->MakeAddress(), 0, 2);
  for (int i = 0; i < 10; ++i) EXPECT_FALSE(a_.transport->Poll());
  Connect();
}

TEST_F(NcclTransportTest, FreesTheStreamWhenDestroyed) {
  for (const bool on_the_stream : {false, true}) {
    Connect();
    Swap();
    if (on_the_stream) {
      a_.Settle();
      EXPECT_FALSE(a_.Drained());
    }
    a_.transport.reset();
    EXPECT_TRUE(a_.Drained());
  }
}

TEST_F(NcclTransportTest, DoesNotHangWithAnAbortThatDoes) {
  const Nccl nccl = Nccl::Find();
  const Context context(0);
  const int before = Locked()->resources;
  Locked()->abort_waits = true;
  ConnectNccl(nccl, context, MakeNcclAddress(nccl, context), 0, 2, std::chrono::milliseconds(1))
      .reset();
  Locked machine;
  EXPECT_EQ(machine->resources, before + 1);
  machine->abort_waits = false;
  machine.WaitUntil([&] { return machine->resources == before; });
}

TEST_F(NcclTransportTest, KeepsWorkFromNcclWhileItIsInProgress) {
  Connect();
  Swap();
  EXPECT_THAT(FailureOf([&] { Swap(); }), HasSubstr("before it had taken the last"));
}

TEST_F(NcclTransportTest, ReportsTheFailureOfEachCallAndThenOnlyAborts) {
  for (const std::string function :
       {"ncclGetUniqueId", "ncclCommInitRankConfig", "ncclCommGetAsyncError", "a link",
        "ncclGroupStart", "ncclSend", "ncclRecv", "ncclGroupEnd", "ncclAllReduce"}) {
    Fail(function, ncclRemoteError);
    const std::string failure = FailureOf([&] {
      Connect();
      Swap();
      a_.Settle();
      a_.transport->AllReduce(&value_, 1, a_.stream);
    });
    EXPECT_THAT(failure,
                HasSubstr("a fake remote error. Its last complaint was: trouble in " + function));
    if (a_.transport) {
      EXPECT_EQ(FailureOf([&] { Swap(); }), failure);
    }
    a_.transport.reset();
    EXPECT_TRUE(a_.Drained());
  }
}

TEST_F(NcclTransportTest, LeavesAQuickFailureToConnectForPoll) {
  Fail("ncclCommInitRankConfig", ncclRemoteError);
  a_.transport = a_.device->Connect(a_.device->MakeAddress(), 0, 2);
  EXPECT_THAT(FailureOf([&] { a_.Settle(); }), HasSubstr("failed to connect the trainers"));
}

TEST_F(NcclTransportTest, RefusesAnotherTransportsAddress) {
  for (const std::string& address : {std::string("127.0.0.1:4000"), std::string(256, 'x')}) {
    EXPECT_THAT(FailureOf([&] { a_.device->Connect(address, 1, 2); }), HasSubstr("not NCCL's"));
  }
}

TEST_F(NcclTransportTest, RefusesSettingsThatDefeatRecovery) {
  const std::string address = a_.device->MakeAddress();
  for (const char* name : {"NCCL_COMM_BLOCKING", "NCCL_COMM_ID"}) {
    setenv(name, "1", 1);
    EXPECT_THAT(FailureOf([&] { a_.device->MakeAddress(); }), HasSubstr(name));
    EXPECT_THAT(FailureOf([&] { b_.device->Connect(address, 1, 2); }), HasSubstr(name));
    unsetenv(name);
  }
  setenv("NCCL_COMM_BLOCKING", "0", 1);
  Connect();
  unsetenv("NCCL_COMM_BLOCKING");
}

}  // namespace
}  // namespace paceline::device::cuda
