#include "operator/reconcile/quota.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/spec/bytes.h"

namespace paceline::kube {
namespace {

constexpr double kMilli = 1000;

// 0 for what is no quantity, which the API server then refuses.
double AmountOf(const Json& quantity) {
  if (quantity.is_number()) return quantity.get<double>();
  const std::string text = quantity.is_string() ? quantity.get<std::string>() : "";
  double amount = 0;
  if (!absl::SimpleAtod(absl::StripSuffix(text, "m"), &amount) || !std::isfinite(amount)) {
    return static_cast<double>(ParseBytes(text));
  }
  return text.ends_with('m') ? amount / kMilli : amount;
}

void AddTo(Amounts& sum, const Json& quantities) {
  for (const auto& [name, quantity] : quantities.items()) sum[name] += AmountOf(quantity);
}

// A limit stands in for a request that is left out.
Json QuantitiesOf(const Json& container, const char* kind) {
  Json quantities = Json::object();
  for (const char* source : {"limits", kind}) {
    const Json& given = At(container, "resources", source);
    if (given.is_object()) quantities.update(given);
  }
  return quantities;
}

// Under the names that a quota has for them.
Amounts UsageOf(std::span<const Pending> pods) {
  Amounts usage;
  for (const auto& [pod, count] : pods) {
    usage["pods"] += count;
    usage["count/pods"] += count;
    for (const auto& [name, amount] : AmountsOf(pod, "requests")) {
      usage[name] += count * amount;
      usage["requests." + name] += count * amount;
    }
    for (const auto& [name, amount] : AmountsOf(pod, "limits")) {
      usage["limits." + name] += count * amount;
    }
  }
  return usage;
}

}  // namespace

// Init containers run one by one, each beside the sidecars before it.
Amounts AmountsOf(const Json& pod, const char* kind) {
  Amounts running;
  Amounts peak;
  const auto reach = [&](const Amounts& amounts) {
    for (const auto& [name, amount] : amounts) peak[name] = std::max(peak[name], amount);
  };
  for (const Json& container : At(pod, "spec", "initContainers")) {
    Amounts meanwhile = running;
    AddTo(meanwhile, QuantitiesOf(container, kind));
    reach(meanwhile);
    if (TextAt(container, "restartPolicy") == "Always") running = meanwhile;
  }
  for (const Json& container : At(pod, "spec", "containers")) {
    AddTo(running, QuantitiesOf(container, kind));
  }
  reach(running);
  AddTo(peak, At(pod, "spec", "overhead"));
  return peak;
}

std::string Quantity(double amount) {
  const double thousandths = std::round(amount * kMilli);
  return std::fmod(thousandths, kMilli) == 0 ? fmt::format("{:.0f}", amount)
                                             : fmt::format("{:.0f}m", thousandths);
}

absl::Status CheckRoom(const Json& quotas, std::span<const Pending> pods) {
  const Amounts usage = UsageOf(pods);
  for (const Json& quota : quotas) {
    if (!At(quota, "spec", "scopes").empty() || !At(quota, "spec", "scopeSelector").empty())
      continue;
    for (const auto& [name, hard] : At(quota, "status", "hard").items()) {
      const double needed = usage.contains(name) ? usage.at(name) : 0;
      const double left = AmountOf(hard) - AmountOf(At(quota, "status", "used", name));
      if (needed == 0 || needed < left + 0.5 / kMilli) continue;
      const bool in_bytes = name.ends_with("memory") || name.ends_with("storage");
      const auto show = [&](double amount) {
        return in_bytes ? FormatBytes(static_cast<uint64_t>(amount)) : Quantity(amount);
      };
      return absl::ResourceExhaustedError(fmt::format(
          "exceeded quota: {}: the job's first {} pods need {}={} at once, and {} of {} is free",
          TextAt(quota, "metadata", "name"), Quantity(usage.at("pods")), name, show(needed),
          show(std::max(left, 0.0)), show(AmountOf(hard))));
    }
  }
  return absl::OkStatus();
}

}  // namespace paceline::kube
