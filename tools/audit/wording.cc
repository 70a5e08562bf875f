#include "tools/audit/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <vector>

#include "core/base/printable.h"
#include "core/base/utf8.h"
#include "core/model/mode.h"
#include "core/spec/schema.h"

namespace paceline {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxPrintedBytes = 2000;
constexpr size_t kMaxPrintedValueBytes = 200;
constexpr size_t kMaxPrintedTensors = 20;

std::string JoinLines(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += AsOneLine(line) + "\n";
  return text;
}

std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string Counted(uint64_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string ModeWord(const pb::JobSpec& spec) {
  return spec::WordOf(*pb::Mode_descriptor()->FindValueByNumber(spec.mode()));
}

std::string ContributionsChecked(const pb::JobSpec& spec, const LedgerAudit::Totals& ledger) {
  if (!IsAsynchronous(spec)) {
    return fmt::format("{}, each micro-batch once and at its step's weights", ledger.contributions);
  }
  return fmt::format("{}, each batch once, with a staleness of at most {}{}", ledger.contributions,
                     ledger.highest_staleness,
                     spec.mode() == pb::MODE_ASYNC
                         ? fmt::format(" (the bound is {})", spec.async().max_staleness())
                         : "");
}

void AddSampleLines(const LedgerAudit::Totals& ledger, std::vector<std::string>& lines) {
  if (ledger.program_chose_samples) {
    lines.push_back(
        fmt::format("  Samples        {}, which the program chose", *ledger.program_chose_samples));
    return;
  }
  const Coverage::Totals& samples = ledger.samples;
  lines.push_back(fmt::format("  Samples        {}, none twice in an epoch; {}", samples.counted,
                              Counted(samples.whole_epochs, "whole epoch")));
  const auto note = [&](uint64_t count, const std::string& what) {
    if (count > 0) lines.push_back(fmt::format("{:17}{} {}", "", count, what));
  };
  note(ledger.skipped_samples, "in " + Counted(ledger.skipped_steps, "skipped step"));
  note(samples.dropped, "left out by drop_last");
  note(samples.unused, "not reached in " + Counted(samples.unfinished_epochs, "unfinished epoch"));
  note(samples.uncounted, "more were too many to count one by one");
}

void AddCheckLines(const Audit& audit, std::vector<std::string>& lines) {
  const pb::Findings& findings = audit.history.findings();
  const auto note = [&](const std::string& text) { lines.push_back(std::string(17, ' ') + text); };
  lines.push_back(fmt::format("  Computed twice {} of them", audit.ledger.checked_micro_batches));
  if (const uint64_t step = audit.ledger.last_whole_check; step > 0) {
    lines.back() += fmt::format(", and all of step {} last", step);
  }
  if (findings.mismatches() > 0)
    note(Counted(findings.mismatches(), "check") + " found a mismatch");
  for (const pb::Quarantine& each : findings.quarantines()) {
    note(fmt::format("worker-{} is quarantined on {}, since step {}", each.worker(), each.node(),
                     each.step()));
  }
  if (!findings.inexact().empty()) note("the job is not repeatable, because " + findings.inexact());
}

Json ChecksAsJson(const Audit& audit) {
  const pb::Findings& findings = audit.history.findings();
  Json quarantines = Json::array();
  for (const pb::Quarantine& each : findings.quarantines()) {
    quarantines.push_back(
        {{"worker", each.worker()}, {"node", each.node()}, {"step", each.step()}});
  }
  return {{"microBatches", audit.ledger.checked_micro_batches},
          {"lastWholeStep", audit.ledger.last_whole_check},
          {"mismatches", findings.mismatches()},
          {"quarantines", quarantines},
          {"notRepeatableBecause", findings.inexact().empty() ? Json() : Json(findings.inexact())}};
}

std::string LedgerNumber(double value) {
  return std::isnan(value) ? "null" : fmt::format("{}", value);
}

void AddStepLines(const RunDifference& difference, std::vector<std::string>& lines) {
  if (const auto& parting = difference.parting) {
    lines.push_back(fmt::format("The first step that differs is {}:", parting->first.step()));
    const auto show = [&](std::string_view what, double first, double second) {
      const std::string a = LedgerNumber(first);
      const std::string b = LedgerNumber(second);
      lines.push_back(a == b ? fmt::format("  {}: {} in both", what, a)
                             : fmt::format("  {}: {} against {}", what, a, b));
    };
    show("loss", parting->first.loss(), parting->second.loss());
    show("gradient norm", parting->first.grad_norm(), parting->second.grad_norm());
  } else {
    lines.push_back(
        fmt::format("The loss and the gradient norm agree in the {} that both have.",
                    Counted(std::min(difference.first_steps, difference.second_steps), "step")));
  }
  if (difference.first_steps != difference.second_steps) {
    lines.push_back(fmt::format("Their lengths differ: {} against {}.",
                                Counted(difference.first_steps, "step"), difference.second_steps));
  }
}

void AddCauseLines(const RunDifference& difference, std::vector<std::string>& lines) {
  if (difference.fields.empty() && difference.programs.empty() && !difference.asynchronous) {
    lines.emplace_back(
        "Nothing in their specs explains it: compare their code, data and machines.");
    return;
  }
  lines.emplace_back("What may explain it:");
  for (const RunDifference::Field& field : difference.fields) {
    lines.push_back(fmt::format("  {}: {} against {}", field.path,
                                Abridge(field.first, kMaxPrintedValueBytes),
                                Abridge(field.second, kMaxPrintedValueBytes)));
  }
  for (const std::string& line : difference.programs) lines.push_back("  the programs: " + line);
  if (difference.asynchronous) lines.emplace_back("  async and easgd differ from run to run");
}

void AddTensorLines(const RunDifference& difference, std::vector<std::string>& lines) {
  if (!difference.weights) {
    lines.emplace_back("No weights were compared: they have no model or checkpoint in common.");
    return;
  }
  const std::string where = difference.checkpoint ? fmt::format("the checkpoints of step {}",
                                                                uint64_t{*difference.checkpoint})
                                                  : "the models";
  const std::vector<TensorDifference>& differing = difference.weights->differing;
  const std::string all = Counted(difference.weights->tensors, "tensor");
  lines.push_back(differing.empty()
                      ? fmt::format("In {}, every bit of {} agrees.", where, all)
                      : fmt::format("In {}, {} of {} differ:", where, differing.size(), all));
  for (const TensorDifference& tensor : differing | std::views::take(kMaxPrintedTensors)) {
    lines.push_back(fmt::format("  {}: {}", tensor.name, Describe(tensor)));
  }
  if (differing.size() > kMaxPrintedTensors) {
    lines.push_back(
        fmt::format("  and {} more, which --json lists", differing.size() - kMaxPrintedTensors));
  }
}

Json OrNull(const auto& optional) { return optional ? Json(*optional) : Json(); }

Json TensorsAsJson(const std::vector<TensorDifference>& tensors) {
  const auto form = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json list = Json::array();
  for (const TensorDifference& tensor : tensors) {
    Json& entry = list.emplace_back();
    entry["name"] = tensor.name;
    entry["forms"] = Json::array({form(tensor.first_form), form(tensor.second_form)});
    if (tensor.first_form != tensor.second_form) continue;
    entry["elements"] = tensor.elements;
    entry["differing"] = tensor.differing;
    entry["largest"] = tensor.largest;
  }
  return list;
}

}  // namespace

std::string AsText(const Audit& audit) {
  const pb::JobSpec& spec = audit.job.spec();
  std::vector<std::string> lines = {
      fmt::format("Verified {} ({}, {})", audit.job.name(), ModeWord(spec), audit.state),
      fmt::format("  Steps          {}, each once and in order{}", audit.ledger.steps,
                  audit.torn_line ? "; the next line is not whole yet" : ""),
      "  Contributions  " + ContributionsChecked(spec, audit.ledger)};
  if (!IsAsynchronous(spec)) AddCheckLines(audit, lines);
  AddSampleLines(audit.ledger, lines);
  lines.push_back("  Checksums      of `job` and " +
                  Counted(audit.checkpoints.size(), "checkpoint"));
  if (audit.history.rollbacks() > 0) {
    lines.push_back(fmt::format("  Rollbacks      {}", audit.history.rollbacks()));
  }
  for (const pb::History::Revision& revision : audit.history.revisions()) {
    lines.push_back(fmt::format("  Revised        after step {}: {}", revision.step(),
                                fmt::join(revision.changes(), "; ")));
  }
  if (audit.model_digest) {
    lines.push_back("  Model          the last checkpoint's weights, with the SHA-256 " +
                    *audit.model_digest);
  }
  return JoinLines(lines);
}

std::string AsJson(const Audit& audit) {
  const LedgerAudit::Totals& ledger = audit.ledger;
  Json revisions = Json::array();
  for (const pb::History::Revision& revision : audit.history.revisions()) {
    const std::vector changes(revision.changes().begin(), revision.changes().end());
    revisions.push_back({{"step", revision.step()}, {"changes", changes}});
  }
  return Dump({{"verified", true},
               {"name", audit.job.name()},
               {"mode", ModeWord(audit.job.spec())},
               {"state", audit.state},
               {"steps", ledger.steps},
               {"skippedSteps", ledger.skipped_steps},
               {"rollbacks", audit.history.rollbacks()},
               {"revisions", revisions},
               {"tornLine", audit.torn_line},
               {"contributions", ledger.contributions},
               {"checks", ChecksAsJson(audit)},
               {"highestStaleness", ledger.highest_staleness},
               {"wholeEpochs", ledger.samples.whole_epochs},
               {"unfinishedEpochs", ledger.samples.unfinished_epochs},
               {"samples",
                {{"counted", ledger.samples.counted},
                 {"skipped", ledger.skipped_samples},
                 {"dropped", ledger.samples.dropped},
                 {"unused", ledger.samples.unused},
                 {"uncounted", ledger.program_chose_samples.value_or(ledger.samples.uncounted)}}},
               {"checkpoints", audit.checkpoints},
               {"weightsDigest", OrNull(audit.model_digest)}});
}

std::string FaultAsText(std::string_view fault) { return "Fault: " + AsOneLine(fault) + "\n"; }

std::string FaultAsJson(std::string_view fault) {
  return Dump({{"verified", false}, {"fault", Abridge(fault, kMaxPrintedBytes)}});
}

std::string AsText(const RunDifference& difference) {
  std::vector<std::string> lines = {difference.same() ? "The runs are the same."
                                                      : "The runs differ."};
  AddStepLines(difference, lines);
  AddTensorLines(difference, lines);
  if (!difference.same()) AddCauseLines(difference, lines);
  return JoinLines(lines);
}

std::string AsJson(const RunDifference& difference) {
  Json json = {
      {"same", difference.same()},  {"steps", {difference.first_steps, difference.second_steps}},
      {"firstDifference", nullptr}, {"weights", nullptr},
      {"spec", Json::object()},     {"programs", difference.programs}};
  if (const auto& parting = difference.parting) {
    json["firstDifference"] = {
        {"step", parting->first.step()},
        {"loss", {parting->first.loss(), parting->second.loss()}},
        {"gradNorm", {parting->first.grad_norm(), parting->second.grad_norm()}}};
  }
  if (difference.weights) {
    json["weights"] = {{"checkpoint", OrNull(difference.checkpoint)},
                       {"tensors", difference.weights->tensors},
                       {"differing", TensorsAsJson(difference.weights->differing)}};
  }
  for (const RunDifference::Field& field : difference.fields) {
    json["spec"][field.path] = Json::array({Json::parse(field.first), Json::parse(field.second)});
  }
  return Dump(json);
}

std::string AsOneLine(std::string_view text) { return Printable(Abridge(text, kMaxPrintedBytes)); }

}  // namespace paceline
