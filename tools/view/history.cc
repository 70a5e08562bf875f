#include "tools/view/history.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/utf8.h"
#include "proto/model.pb.h"

namespace paceline {
namespace {

constexpr size_t kMaxShownNameBytes = 256;
constexpr double kLongestCredibleSeconds = 1e7;

template <typename Value>
Value& GrownTo(std::vector<Value>& values, size_t place) {
  if (values.size() <= place) values.resize(place + 1);
  return values[place];
}

template <typename Value>
void AddEach(std::vector<Value>& sums, const std::vector<Value>& more) {
  if (sums.size() < more.size()) sums.resize(more.size());
  for (size_t i = 0; i < more.size(); ++i) sums[i] += more[i];
}

double SecondsOf(const pb::Contribution& contribution) {
  const double seconds = contribution.seconds();
  return seconds > 0 && seconds < kLongestCredibleSeconds ? seconds : 0;
}

// Nothing says when the first step began, but it took as long as its slowest part.
double BeginningOf(const pb::StepRecord& first) {
  double longest = 0;
  for (const pb::Contribution& each : first.contributions()) {
    longest = std::max(longest, SecondsOf(each));
  }
  return first.time() - longest;
}

}  // namespace

void ValueStats::Add(double value) {
  if (std::isfinite(value)) *this += {value, value, value, 1};
}

ValueStats& ValueStats::operator+=(const ValueStats& other) {
  sum += other.sum;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  count += other.count;
  return *this;
}

Effort& Effort::operator+=(const Effort& other) {
  seconds += other.seconds;
  count += other.count;
  return *this;
}

StepBucket& StepBucket::operator+=(const StepBucket& next) {
  last_step = next.last_step;
  end = next.end;
  mark = next.mark;
  steps += next.steps;
  samples += next.samples;
  skipped += next.skipped;
  nonfinite += next.nonfinite;
  loss += next.loss;
  grad_norm += next.grad_norm;
  lr += next.lr;
  step_seconds += next.step_seconds;
  AddEach(logged, next.logged);
  AddEach(efforts, next.efforts);
  return *this;
}

void History::Add(const pb::StepRecord& record, const LineMark& mark) {
  StepBucket& bucket = BucketFor(record);
  // The lead's clock stamps a step, and another lead's may be behind.
  const double time = std::max(record.time(), bucket.end);
  bucket.step_seconds.Add(time - std::exchange(bucket.end, time));
  bucket.last_step = record.step();
  bucket.mark = mark;
  bucket.steps += 1;
  bucket.samples += record.samples();
  bucket.skipped += record.skipped() ? 1 : 0;
  bucket.nonfinite += record.nonfinite_loss() ? 1 : 0;
  bucket.loss.Add(record.loss());
  bucket.grad_norm.Add(record.grad_norm());
  bucket.lr.Add(record.lr());
  for (const auto& [name, value] : record.logged()) {
    if (const auto place = names_.Of(Abridge(name, kMaxShownNameBytes))) {
      GrownTo(bucket.logged, *place).Add(value);
    }
  }
  for (const pb::Contribution& each : record.contributions()) {
    if (const auto place = trainers_.Of(each.trainer())) {
      GrownTo(bucket.efforts, *place) += {SecondsOf(each), 1};
    }
  }
}

LineMark History::RewindTo(File& ledger) {
  while (!buckets_.empty() && !buckets_.back().mark.StandsIn(ledger)) buckets_.pop_back();
  // Buckets cannot be split, so if few are left, finer ones are read from the start.
  if (buckets_.size() < kMaxBuckets / 4) *this = {};
  return buckets_.empty() ? LineMark{} : buckets_.back().mark;
}

uint64_t History::last_step() const { return buckets_.empty() ? 0 : buckets_.back().last_step; }

StepBucket& History::BucketFor(const pb::StepRecord& record) {
  if (!buckets_.empty() && buckets_.back().steps < width_) return buckets_.back();
  if (buckets_.size() == kMaxBuckets) {
    for (size_t i = 0; i < kMaxBuckets / 2; ++i) {
      StepBucket pair = std::move(buckets_[2 * i]);
      pair += buckets_[2 * i + 1];
      buckets_[i] = std::move(pair);
    }
    buckets_.resize(kMaxBuckets / 2);
    width_ *= 2;
  }
  const double begin = buckets_.empty() ? BeginningOf(record) : buckets_.back().end;
  return buckets_.emplace_back(
      StepBucket{.first_step = record.step(), .begin = begin, .end = begin});
}

}  // namespace paceline
