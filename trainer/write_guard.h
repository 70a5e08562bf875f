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

// In bytes from the start.
std::optional<size_t> FirstWrite();

}  // namespace paceline::trainer
