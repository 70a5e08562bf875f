// The trainer of the built-in models. It reaches its worker only through libpaceline, as a user's
// program does.
#pragma once

namespace paceline {

// Does this process's tasks until the job ends, and returns the exit status: 0, 2 if the user's
// input is at fault, or 1. Call it before starting any thread.
int RunBuiltinTrainer();

}  // namespace paceline
