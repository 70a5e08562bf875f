#include "trainer/write_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <mutex>

namespace paceline::trainer {
namespace {

std::span<std::byte> guarded;
std::atomic<std::byte*> first_write;
std::atomic<bool (*)(std::byte*)> first_handler;
struct sigaction earlier_action;

void OnFault(int signal, siginfo_t* info, void* /*context*/) {
  auto* address = static_cast<std::byte*>(info->si_addr);
  const bool ours = info->si_code == SEGV_ACCERR && address >= guarded.data() &&
                    address < guarded.data() + guarded.size();
  if (const auto handler = first_handler.load(); ours && handler != nullptr && handler(address))
    return;
  if (ours && mprotect(guarded.data(), guarded.size(), PROT_READ | PROT_WRITE) == 0) {
    std::byte* none = nullptr;
    first_write.compare_exchange_strong(none, address);
    return;
  }
  // A fault happens again on return. A signal that somebody sent does not.
  sigaction(signal, &earlier_action, nullptr);
  if (info->si_code <= 0) raise(signal);
}

}  // namespace

void GuardAgainstWrites(std::span<std::byte> memory) {
  guarded = memory;
  first_write = nullptr;
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action {};
    action.sa_sigaction = OnFault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_action);
  });
}

void AskFirstOnFault(bool (*handler)(std::byte* address)) { first_handler = handler; }

bool IsGuardIntact() {
  struct sigaction action {};
  sigaction(SIGSEGV, nullptr, &action);
  return action.sa_sigaction == OnFault && first_write == nullptr;
}

std::optional<size_t> FirstWrite() {
  const std::byte* address = first_write;
  return address == nullptr ? std::nullopt : std::optional<size_t>(address - guarded.data());
}

}  // namespace paceline::trainer
