// paceline-sim: runs seeds on all cores, and names the first that breaks an invariant. Or it counts
// what a job of many workers costs its holders and its coordinator.
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

#include "core/base/types.h"
#include "core/spec/limits.h"
#include "sim/census.h"
#include "sim/simulation.h"

namespace paceline::sim {
namespace {

thread_local uint64_t running_seed = 0;

void NameCrashedSeed(int signal) {
  constexpr std::string_view kText = "crashed in seed ";
  std::array<char, 64> line{};
  char* end = std::ranges::copy(kText, line.data()).out;
  end = std::to_chars(end, &line.back(), running_seed).ptr;
  *end++ = '\n';
  std::ignore = write(STDERR_FILENO, line.data(), end - line.data());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void WatchForCrashes() {
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGSEGV}) {
    struct sigaction current = {};
    sigaction(signal, nullptr, &current);
    // A sanitizer's own handler has more to tell.
    if (current.sa_handler == SIG_DFL) std::signal(signal, NameCrashedSeed);
  }
}

struct Campaign {
  std::map<uint64_t, std::string> violations;  // By seed.
  std::map<std::string_view, uint64_t> counts;
  uint64_t seeds = 0;
  uint64_t events = 0;
};

// Seeds are taken in order and each is run to its end, so the lowest that fails is always found.
Campaign Run(uint64_t first, uint64_t count, bool keep_going, const Tracer& tracer) {
  Campaign campaign;
  std::mutex mutex;
  std::atomic<uint64_t> taken = 0;
  const auto work = [&] {
    for (uint64_t i = taken++; i < count; i = taken++) {
      running_seed = first + i;
      const Report report = Simulate(running_seed, tracer);
      const std::scoped_lock lock(mutex);
      ++campaign.seeds;
      campaign.events += report.events;
      for (const auto& [what, times] : report.counts) campaign.counts[what] += times;
      if (!report.violation.empty()) campaign.violations[running_seed] = report.violation;
      if (!campaign.violations.empty() && !keep_going) return;
    }
  };
  std::vector<std::jthread> threads(std::max(1U, std::thread::hardware_concurrency()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  return campaign;
}

int PrintCensuses(const std::vector<uint32_t>& crowds, std::optional<uint64_t> all_reduced_bytes) {
  constexpr uint32_t kKills = 4;
  fmt::print("WORKERS  KILLS  ROLE         MESSAGES    BYTES  WAKE-UPS  MICROSECONDS  LINKS\n");
  for (const uint32_t kills : {0U, kKills}) {
    for (const uint32_t workers : crowds) {
      const Census census = TakeCensus(workers, kills, all_reduced_bytes);
      if (!census.violation.empty()) {
        fmt::print(stderr, "a job of {} workers with {} kills breaks an invariant: {}\n", workers,
                   kills, census.violation);
        return kExitFailed;
      }
      const auto print = [&](std::string_view role, const Spending& spent) {
        fmt::print("{:>7}  {:>5}  {:<11}  {:>8.2f}  {:>7.0f}  {:>8.2f}  {:>12.2f}  {:>5}\n",
                   workers, kills, role, spent.messages, spent.bytes, spent.wake_ups,
                   spent.seconds * 1e6, spent.links);
      };
      print("leader", census.leader);
      print(all_reduced_bytes ? "members" : "server", census.holders);
      print("coordinator", census.coordinator);
      std::fflush(stdout);
    }
  }
  return kExitSucceeded;
}

int Main(int argc, char** argv) {
  CLI::App app("Runs Paceline's protocol through seeded faults, and checks its invariants.");
  uint64_t first = 1;
  uint64_t count = 1000;
  bool verbose = false;
  bool keep_going = false;
  std::vector<uint32_t> crowds;
  auto* many = app.add_option("--seeds", count, "How many seeds to run")
                   ->check(CLI::PositiveNumber)
                   ->capture_default_str();
  auto* from = app.add_option("--first-seed", first, "The seed to start at")->capture_default_str();
  auto* one = app.add_option("--seed", first, "Run this seed alone")->excludes(many, from);
  app.add_flag("--verbose", verbose, "Print all that happens")->needs(one);
  app.add_flag("--keep-going", keep_going, "Go on after a seed has failed");
  std::optional<uint64_t> all_reduced_bytes;
  auto* census =
      app.add_option(
             "--workers", crowds,
             "In place of seeds, run a plain job of each of these sizes, undisturbed and then "
             "with kills, and print what its roles spend for each worker and step")
          ->check(CLI::Range(1, kMaxWorkers))
          ->excludes(many, from, one);
  app.add_option("--all-reduce", all_reduced_bytes,
                 "Have those workers all-reduce, in the layout for a model of this size")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->check(CLI::PositiveNumber)
      ->needs(census);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitSucceeded : kExitBadInput;
  }

  if (!crowds.empty()) return PrintCensuses(crowds, all_reduced_bytes);
  WatchForCrashes();
  Tracer tracer;
  if (verbose) tracer = [](std::string_view line) { fmt::print("{}\n", line); };
  const auto start = std::chrono::steady_clock::now();
  const Campaign campaign = Run(first, one->empty() ? count : 1, keep_going, tracer);
  const double seconds = ToSeconds(std::chrono::steady_clock::now() - start);

  for (const auto& [seed, violation] : campaign.violations) {
    fmt::print("seed {} breaks an invariant: {}\n", seed, violation);
  }
  if (!campaign.violations.empty()) {
    fmt::print("Replay it with: {} --seed {} --verbose\n", argv[0],
               campaign.violations.begin()->first);
    return kExitFailed;
  }
  for (const auto& [what, times] : campaign.counts) fmt::print("{:>12} {}\n", times, what);
  fmt::print("{} seeds and {} events in {:.1f} s broke no invariant\n", campaign.seeds,
             campaign.events, seconds);
  return kExitSucceeded;
}

}  // namespace
}  // namespace paceline::sim

int main(int argc, char** argv) { return paceline::sim::Main(argc, argv); }
