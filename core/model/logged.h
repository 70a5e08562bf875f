// The numbers that trainers log: a bound on their names, and their means over a step.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>

#include "proto/model.pb.h"

namespace paceline {

using Logged = google::protobuf::Map<std::string, double>;

// Beside `loss`, in a job's steps.
inline constexpr size_t kMaxStepNames = 64;
inline constexpr size_t kMaxLoggedNameBytes = 256;

// Admits the first so many names, so that a program which makes them up cannot flood the ledger or
// the metrics.
class NameCap {
 public:
  explicit NameCap(size_t most) : most_(most) {}

  // Takes the other names out. Returns false if there were any.
  bool Apply(Logged& logged);
  [[nodiscard]] std::string Warning() const;

 private:
  size_t most_;
  std::set<std::string, std::less<>> names_;
};

class LoggedMeans {
 public:
  // A weight of zero adds nothing.
  void Add(const Logged& logged, double weight);
  [[nodiscard]] Logged Means() const;
  // Sets `loss`, `nonfinite_loss` and `logged`.
  void WriteTo(pb::StepRecord& record) const;

 private:
  struct Sum {
    double total = 0;
    double weight = 0;
  };
  std::map<std::string, Sum> sums_;
};

}  // namespace paceline
