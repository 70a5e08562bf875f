// Notices a write to the weights, which are the servers' and not the trainer's to change.
//
// They are mapped privately and read-only. The first write faults, is noted, and then goes to a
// copy of its page, so a program can say what went wrong where it would otherwise just crash. There
// is one guard in a process, and other faults go to whoever handled them before.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace paceline::trainer {

// An empty span ends the guard.
void GuardAgainstWrites(std::span<std::byte> memory);

// `handler` sees each fault in that memory first, and returns whether to try the access again.
void AskFirstOnFault(bool (*handler)(std::byte* address));
// Whether nothing has been written, and no other handler of faults has come before the guard's.
bool IsGuardIntact();

// In bytes from the start.
std::optional<size_t> FirstWrite();

}  // namespace paceline::trainer
