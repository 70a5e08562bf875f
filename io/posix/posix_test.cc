#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <optional>
#include <thread>
#include <vector>

#include "io/posix/child.h"
#include "io/posix/disk.h"
#include "io/posix/event_loop.h"
#include "io/posix/memory.h"
#include "io/posix/socket.h"
#include "io/token.h"

namespace paceline {
namespace {

using ::testing::HasSubstr;

class ScratchDirectory {
 public:
  ScratchDirectory() { EXPECT_TRUE(Disk().MakeDirectory(path_).ok()); }
  ~ScratchDirectory() { Disk().Remove(path_).IgnoreError(); }
  std::string operator/(const char* name) const { return path_ + "/" + name; }

 private:
  std::string path_ = ::testing::TempDir() + "paceline-" + std::to_string(RandomId());
};

Child::Exit RunToEnd(const Child::Options& options) {
  EventLoop loop;
  std::optional<Child::Exit> exit;
  const auto child = Child::Start(loop, options, [&](const Child::Exit& how) { exit = how; });
  EXPECT_TRUE(child.ok()) << child.status();
  while (child.ok() && !exit) loop.RunOnce(kNever);
  return exit.value_or(Child::Exit());
}

// Whether every process that held the other end lets go of it.
bool Ends(const Fd& socket) {
  pollfd wait{.fd = socket.get(), .events = POLLRDHUP};
  return poll(&wait, 1, /*timeout=*/30'000) == 1;
}

TEST(ChildTest, ReportsHowItEndedWithThisRunsOutput) {
  const ScratchDirectory scratch;
  RunToEnd({.command = {"echo", "earlier"}, .log_path = scratch / "log"});
  const Child::Exit exit =
      RunToEnd({.command = {"sh", "-c", R"(printf "$WORD \377\n" >&2; exit 3)"},
                .environment = {{"WORD", "oops"}},
                .log_path = scratch / "log"});
  EXPECT_EQ(exit.status, 3);
  EXPECT_EQ(exit.last_output, "oops \uFFFD");
  EXPECT_EQ(RunToEnd({.command = {"sh", "-c", "kill -KILL $$"}}).how, "was killed by SIGKILL");
}

TEST(ChildTest, WithoutALogItsOutputIsPassedOnAndItsEndIsKept) {
  testing::internal::CaptureStderr();
  const Child::Exit exit = RunToEnd({.command = {"seq", "100000"}});
  const std::string passed = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(passed, '\n'), 100000);
  EXPECT_THAT(exit.last_output, testing::StartsWith("99319\n"));
  EXPECT_THAT(exit.last_output, testing::EndsWith("\n100000"));
}

TEST(ChildTest, AMissingProgramIsAnError) {
  EventLoop loop;
  const auto child =
      Child::Start(loop, {.command = {"no-such-program"}}, [](const Child::Exit&) {});
  EXPECT_THAT(child.status().ToString(), HasSubstr("cannot run no-such-program"));
}

TEST(ChildTest, ItsOwnChildrenEndWithIt) {
  auto [ours, theirs] = SocketPair(SOCK_STREAM);
  RunToEnd({.command = {"sh", "-c", "sleep 60 & exit 0"}, .inherit = theirs.get()});
  theirs = Fd();
  EXPECT_TRUE(Ends(ours));
}

TEST(ChildTest, ItAndItsChildrenEndWhenItsParentIsKilled) {
  auto [ours, theirs] = SocketPair(SOCK_STREAM);
  const pid_t parent = fork();
  if (parent == 0) {
    EventLoop loop;
    const auto child = Child::Start(
        loop,
        {.command = {"sh", "-c", "sleep 60 & kill -KILL $PPID; sleep 60"}, .inherit = theirs.get()},
        [](const Child::Exit&) {});
    loop.RunOnce(kNever);
    _exit(0);
  }
  theirs = Fd();
  int status = 0;
  ASSERT_EQ(waitpid(parent, &status, 0), parent);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_TRUE(Ends(ours));
}

TEST(MailboxTest, RunsEveryThreadsWorkOnTheLoopInItsOrder) {
  constexpr int kPosts = 2000;
  EventLoop loop;
  Mailbox mailbox(loop);
  std::array<int, 4> next{};
  int done = 0;
  std::vector<std::jthread> threads;
  threads.reserve(next.size());
  for (int& expected : next) {
    threads.emplace_back([&] {
      for (int i = 0; i < kPosts; ++i) {
        mailbox.Post([&, i] {
          EXPECT_EQ(expected++, i);
          ++done;
        });
      }
    });
  }
  while (done < kPosts * std::ssize(next)) loop.RunOnce(kNever);
}

TEST(MemoryTest, MemoryThatCouldShrinkIsNotMapped) {
  Fd unsealed(memfd_create("test", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(unsealed.get(), 4096), 0);
  EXPECT_FALSE(MapShared(std::move(unsealed)).ok());
}

TEST(MemoryTest, SharedMemoryOutlivesItsOwner) {
  Slice owned = AllocateShared(4096);
  owned.floats()[9] = 2.5F;
  const absl::StatusOr<Slice> mapped = MapShared(Fd(dup(owned.buffer()->fd())));
  owned = {};
  ASSERT_TRUE(mapped.ok());
  EXPECT_EQ(mapped->floats()[9], 2.5F);
}

TEST(AddressTest, ParsesHostsAndPorts) {
  for (const char* good : {"localhost:80", "127.0.0.1:65535", "[::1]:7"}) {
    EXPECT_EQ(Address::Parse(good).value_or(Address()).ToString(), good);
  }
  for (const char* bad : {"", "host", "host:", ":80", "host:0", "host:65536", "host:80x"}) {
    EXPECT_FALSE(Address::Parse(bad).ok()) << bad;
  }
}

TEST(DiskTest, ALockHasOneHolderAtATime) {
  const ScratchDirectory scratch;
  absl::StatusOr<Fd> lock = LockFile(scratch / "lock");
  ASSERT_TRUE(lock.ok());
  EXPECT_TRUE(absl::IsAlreadyExists(LockFile(scratch / "lock").status()));
  lock = Fd();
  EXPECT_TRUE(LockFile(scratch / "lock").ok());
}

TEST(DiskTest, EndlessInputIsRefused) {
  EXPECT_THAT(ReadInput("/dev/zero", 1000).status().ToString(), HasSubstr("limit of 1000 bytes"));
}

TEST(TokenTest, AuthorizesOnlyItsOwnBearer) {
  const ScratchDirectory scratch;
  ASSERT_TRUE(Disk().Publish(scratch / "token", "0123456789abcdef\n", 0600).ok());
  const absl::StatusOr<Token> token = Token::Load(scratch / "token");
  ASSERT_TRUE(token.ok());
  EXPECT_TRUE(token->Authorizes("bearer 0123456789abcdef"));
  for (const char* header : {"", "Bearer ", "0123456789abcdef", "Bearer 0123456789abcde",
                             "Bearer 0123456789abcdeF", "Bearer 0123456789abcdef0"}) {
    EXPECT_FALSE(token->Authorizes(header)) << header;
  }
  ASSERT_TRUE(Disk().Publish(scratch / "token", "short", 0600).ok());
  EXPECT_FALSE(Token::Load(scratch / "token").ok());
}

}  // namespace
}  // namespace paceline
