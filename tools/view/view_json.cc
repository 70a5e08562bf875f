#include "tools/view/view_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/spec/json.h"

namespace paceline {
namespace {

using Json = nlohmann::json;

// Of all trainers' lanes together. With many trainers, a cell covers several buckets.
constexpr size_t kMaxCells = 1 << 15;

// More digits would only lengthen the reply.
double Rounded(double value) {
  const std::string digits = fmt::format("{:.5g}", value);
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

Json Column(const History& history, auto field) {
  Json column = Json::array();
  for (const StepBucket& bucket : history.buckets()) column.push_back(std::invoke(field, bucket));
  return column;
}

Json BucketsJson(const History& history) {
  return {{"first", Column(history, &StepBucket::first_step)},
          {"last", Column(history, &StepBucket::last_step)},
          {"begin", Column(history, &StepBucket::begin)},
          {"end", Column(history, &StepBucket::end)},
          {"steps", Column(history, &StepBucket::steps)},
          {"samples", Column(history, &StepBucket::samples)},
          {"skipped", Column(history, &StepBucket::skipped)},
          {"nonfinite", Column(history, &StepBucket::nonfinite)}};
}

// A bucket without a finite value has nulls.
Json SeriesJson(const History& history, const std::function<ValueStats(const StepBucket&)>& of) {
  Json mean = Json::array();
  Json low = Json::array();
  Json high = Json::array();
  for (const StepBucket& bucket : history.buckets()) {
    const ValueStats stats = of(bucket);
    mean.push_back(stats.count == 0 ? Json()
                                    : Json(Rounded(stats.sum / static_cast<double>(stats.count))));
    low.push_back(Rounded(stats.low));
    high.push_back(Rounded(stats.high));
  }
  return {{"mean", std::move(mean)}, {"low", std::move(low)}, {"high", std::move(high)}};
}

Json LoggedJson(const History& history) {
  Json all = Json::array();
  for (const auto& [name, place] : history.names().all()) {
    Json& series = all.emplace_back(SeriesJson(history, [at = place](const StepBucket& bucket) {
      return at < bucket.logged.size() ? bucket.logged[at] : ValueStats{};
    }));
    series["name"] = name;
  }
  return all;
}

Json LanesJson(const History& history) {
  const std::vector<StepBucket>& buckets = history.buckets();
  const size_t cells = buckets.size() * history.trainers().all().size();
  const size_t stride = std::max<size_t>(1, (cells + kMaxCells - 1) / kMaxCells);
  Json trainers = Json::array();
  for (const auto& [index, place] : history.trainers().all()) {
    Json seconds = Json::array();
    Json counts = Json::array();
    for (size_t first = 0; first < buckets.size(); first += stride) {
      Effort effort;
      for (size_t i = first; i < std::min(first + stride, buckets.size()); ++i) {
        if (place < buckets[i].efforts.size()) effort += buckets[i].efforts[place];
      }
      seconds.push_back(Rounded(effort.seconds));
      counts.push_back(effort.count);
    }
    trainers.push_back(
        {{"index", index}, {"seconds", std::move(seconds)}, {"counts", std::move(counts)}});
  }
  return {{"stride", stride}, {"trainers", std::move(trainers)}};
}

Json NoticesJson(const RunView& view, const Present& present) {
  Json notices = present.damage;
  for (std::string& damage : view.Damage()) notices.push_back(std::move(damage));
  if (view.history().names().overflowed()) {
    notices.push_back(
        fmt::format("only the first {} logged names are plotted", History::Names::kLimit));
  }
  if (view.history().trainers().overflowed()) {
    notices.push_back(
        fmt::format("only the first {} trainers have a timeline", History::Trainers::kLimit));
  }
  return notices;
}

}  // namespace

std::string ViewJson(const RunView& view, const Present& present) {
  const History& history = view.history();
  Json events = Json::array();
  for (const pb::Event* event : view.events().InOrder()) {
    events.push_back(Json::parse(ToJson(*event)));
  }
  Json document = {{"status", Json::parse(ToJson(present.status))},
                   {"trainersPerWorker", present.trainers_per_worker},
                   {"shareRead", view.share_read()},
                   {"notices", NoticesJson(view, present)},
                   {"buckets", BucketsJson(history)},
                   {"loss", SeriesJson(history, &StepBucket::loss)},
                   {"gradNorm", SeriesJson(history, &StepBucket::grad_norm)},
                   {"lr", SeriesJson(history, &StepBucket::lr)},
                   {"stepSeconds", SeriesJson(history, &StepBucket::step_seconds)},
                   {"logged", LoggedJson(history)},
                   {"lanes", LanesJson(history)},
                   {"events", std::move(events)},
                   {"eventCount", view.events().count()}};
  if (present.now) document.update({{"now", *present.now}, {"token", present.token}});

  std::string text;
  for (const char c : document.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    c == '<' ? text += "\\u003c" : text += c;
  }
  return text;
}

}  // namespace paceline
