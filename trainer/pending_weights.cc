#include "trainer/pending_weights.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "trainer/guard.h"
#include "trainer/wire.h"
#include "trainer/write_guard.h"

namespace paceline::trainer {
namespace {

std::atomic<PendingWeights*> instance;

}  // namespace

PendingWeights::PendingWeights(Channel& channel, std::span<float> weights)
    : channel_(channel), weights_(weights) {
  instance = this;
  AskFirstOnFault(OnFault);
  // A child could never hear the worker's word.
  static std::once_flag once;
  std::call_once(once, [] {
    const auto prepare = [] {
      if (PendingWeights* self = instance) Guarded([&] { self->AwaitAll(); });
    };
    pthread_atfork(prepare, nullptr, nullptr);
  });
}

PendingWeights::~PendingWeights() {
  AskFirstOnFault(nullptr);
  instance = nullptr;
}

void PendingWeights::Hide(const RangeSet& floats) {
  const bool can_hide = IsGuardIntact();
  {
    const std::lock_guard lock(mutex_);
    pending_ = floats;
    hidden_ = can_hide;
    ++hidings_;
    Protect(floats, PROT_NONE);
  }
  if (!can_hide) AwaitAll();
}

// Another thread may have waited for the same page meanwhile. So only a second fault at the same
// address is a write, and the guard may then open all pages.
bool PendingWeights::OnFault(std::byte* address) {
  PendingWeights* self = instance;
  if (self == nullptr || self->hidings_ == 0) return false;
  thread_local std::pair<uint64_t, std::byte*> last;
  const std::pair now(self->hidings_.load(), address);
  const bool is_first = std::exchange(last, now) != now;
  const uint64_t at =
      (address - reinterpret_cast<std::byte*>(self->weights_.data())) / sizeof(float);
  // Only the worker's death makes that fail.
  if (Guarded([&] { is_first ? self->Await({at, at + 1}) : self->AwaitAll(); }) != 0) _exit(1);
  return is_first;
}

void PendingWeights::Await(Range floats) {
  const std::lock_guard lock(mutex_);
  while (!(pending_ & floats).empty()) Receive();
}

RangeSet PendingWeights::AwaitSome(const void* memory, const RangeSet& bytes) {
  const auto offset_of = [&, origin = reinterpret_cast<uintptr_t>(memory)](uint64_t position) {
    return std::max(reinterpret_cast<uintptr_t>(weights_.data() + position), origin) - origin;
  };
  const std::lock_guard lock(mutex_);
  while (true) {
    RangeSet pending;
    for (const Range run : pending_) pending.Add({offset_of(run.begin), offset_of(run.end)});
    if (!pending.Contains(bytes)) return bytes - pending;
    Receive();
  }
}

void PendingWeights::Receive() {
  const RangeSet rest =
      RangeSet::FromBounds(std::get<Pending>(Decode(channel_.Receive().message)).bounds);
  Protect(std::exchange(pending_, rest) - rest, PROT_READ);
}

void PendingWeights::Protect(const RangeSet& floats, int access) const {
  for (const Range run : hidden_ ? floats : RangeSet()) {
    Require(mprotect(&weights_[run.begin], run.bytes(), access) == 0,
            "cannot change the protection of the weights");
  }
}

}  // namespace paceline::trainer
