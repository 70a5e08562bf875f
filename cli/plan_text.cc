#include "cli/plan_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/base/printable.h"
#include "core/spec/bytes.h"

namespace paceline {
namespace {

using TextRow = std::vector<std::string>;

// Of dense tensors, and of tables.
constexpr size_t kMaxListed = 16;

// `sides` has '<' or '>' for each column.
std::string Columns(const std::vector<TextRow>& rows, std::string_view sides) {
  std::vector<size_t> widths(sides.size());
  for (const TextRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text = "\n";
  for (const TextRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += (sides[i] == '<' ? row[i] + padding : padding + row[i]) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string SizeCell(uint64_t bytes) { return bytes == 0 ? "-" : FormatBytes(bytes); }

std::string Counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// "ps-0..3, ps-7", of ascending numbers.
std::string Holders(const std::vector<uint32_t>& servers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < servers.size(); first = ++last) {
    while (last + 1 < servers.size() && servers[last + 1] == servers[last] + 1) ++last;
    runs.push_back(fmt::format("ps-{}", servers[first]));
    if (last > first) runs.back() += fmt::format("..{}", servers[last]);
  }
  return runs.empty() ? "every worker" : fmt::format("{}", fmt::join(runs, ", "));
}

// Lists the largest, in the model's order, and sums up the rest.
std::string TensorsText(const pb::Preview& preview, bool tables) {
  using Tensor = pb::Preview::Tensor;
  const auto is_keyed = [](const Tensor& t) {
    return t.kind() == pb::TensorInfo::KIND_KEYED_TABLE;
  };
  std::vector<const Tensor*> tensors;
  for (const Tensor& tensor : preview.tensors()) {
    const bool table = is_keyed(tensor) || tensor.kind() == pb::TensorInfo::KIND_TABLE;
    if (table == tables) tensors.push_back(&tensor);
  }
  if (tensors.empty()) return "";
  std::vector<size_t> listed(tensors.size());
  std::iota(listed.begin(), listed.end(), 0);
  std::ranges::sort(listed, {}, [&](size_t i) { return std::pair(~tensors[i]->bytes(), i); });
  listed.resize(std::min(listed.size(), kMaxListed));

  std::vector<TextRow> rows = {{"TENSOR", "SHAPE", "SIZE", "ON", "WHY"}};
  if (tables) rows = {{"TABLE", "SHAPE", "SIZE", "ROWS READ", "PARTITIONS", "ON", "WHY"}};
  uint64_t other_bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor* tensor = tensors[i];
    if (std::ranges::count(listed, i) == 0) {
      other_bytes += tensor->bytes();
      continue;
    }
    TextRow& row = rows.emplace_back(
        TextRow{Printable(tensor->name()),
                is_keyed(*tensor) ? fmt::format("[any, {}]", tensor->shape(1))
                                  : fmt::format("[{}]", fmt::join(tensor->shape(), ", ")),
                SizeCell(tensor->bytes())});
    if (tables) {
      row.push_back(tensor->has_rows_read() ? std::to_string(tensor->rows_read()) : "unknown");
      row.push_back(std::to_string(std::max(tensor->servers_size(), 1)));
    }
    row.push_back(Holders({tensor->servers().begin(), tensor->servers().end()}));
    row.push_back(tensor->reason());
  }
  if (const size_t others = tensors.size() - listed.size(); others > 0) {
    rows.push_back({fmt::format("{} more (see --json)", others), "", SizeCell(other_bytes)});
  }
  return Columns(rows, tables ? "<<>>><<" : "<<><<");
}

TextRow MemoryCells(const pb::Footprint& need, uint64_t budget) {
  const pb::Footprint::Parts& parts = need.parts();
  return {SizeCell(parts.weights()),   SizeCell(parts.optimizer_state()),
          SizeCell(parts.gradients()), SizeCell(parts.checkpoint_copy()),
          SizeCell(parts.tables()),    SizeCell(parts.process()),
          SizeCell(need.peak()),       SizeCell(budget)};
}

TextRow StepCells(const pb::Footprint& need, uint64_t /*budget*/) {
  return {SizeCell(need.sent()), SizeCell(need.received()), SizeCell(need.growth())};
}

// Neighbouring servers that would read the same share a row.
std::vector<TextRow> RoleRows(const pb::Preview& preview, TextRow heading,
                              TextRow (*cells)(const pb::Footprint&, uint64_t)) {
  std::vector<TextRow> rows = {std::move(heading)};
  const auto add = [&](std::string name, TextRow row) {
    row.insert(row.begin(), std::move(name));
    rows.push_back(std::move(row));
  };
  const auto& servers = preview.forecast().servers();
  const auto of_server = [&](int i) { return cells(servers[i], preview.budgets().servers(i)); };
  std::vector<uint32_t> alike;
  for (int i = 0; i < servers.size(); ++i) {
    alike.push_back(i);
    if (i + 1 < servers.size() && of_server(i + 1) == of_server(i)) continue;
    add(Holders(std::exchange(alike, {})), of_server(i));
  }
  add("a worker", cells(preview.forecast().worker(), preview.budgets().worker()));
  return rows;
}

std::string MemoryText(const pb::Preview& preview) {
  std::vector<TextRow> rows = RoleRows(preview,
                                       {"MEMORY", "WEIGHTS", "OPTIMIZER", "GRADIENTS", "CHECKPOINT",
                                        "TABLES", "PROCESS", "PEAK", "BUDGET"},
                                       MemoryCells);
  rows.push_back(MemoryCells(preview.forecast().coordinator(), preview.budgets().coordinator()));
  rows.back().insert(rows.back().begin(), "coordinator");
  uint64_t kept = preview.forecast().worker().kept_rows();
  for (const pb::Footprint& server : preview.forecast().servers()) {
    kept = std::max(kept, server.kept_rows());
  }
  return Columns(rows, "<>>>>>>>>") +
         (kept == 0
              ? ""
              : fmt::format("Rows that change while a checkpoint is written take up to {} more, "
                            "if the budget has room.\n",
                            FormatBytes(kept))) +
         fmt::format(
             "One worker first makes the initial weights, in {}. A worker's figures include what "
             "its\ntrainers map, but not your program's own model, framework, activations or "
             "data.\n",
             FormatBytes(preview.forecast().worker().initial_arrays()));
}

std::string DeviceText(const pb::Footprint& worker) {
  if (!worker.has_device()) return "";
  const pb::Footprint::Parts& parts = worker.device();
  return fmt::format(
      "Each trainer's GPU needs {} beside its activations: weights {}, optimizer {}, gradients "
      "{}.\n",
      FormatBytes(parts.weights() + parts.optimizer_state() + parts.gradients()),
      FormatBytes(parts.weights()), FormatBytes(parts.optimizer_state()),
      FormatBytes(parts.gradients()));
}

std::string DiskText(const pb::Preview& preview) {
  const pb::DiskNeed& disk = preview.forecast().disk();
  const uint64_t budget = preview.budgets().disk();
  return fmt::format(
      "\nDisk: {}{}: {} checkpoints of {}, {}a model of {}, and {}.\n", FormatBytes(disk.total()),
      budget > 0 ? " of " + FormatBytes(budget) : "", disk.checkpoints(),
      FormatBytes(disk.checkpoint()),
      disk.initial() > 0 ? "a first one of " + FormatBytes(disk.initial()) + ", " : "",
      FormatBytes(disk.model()),
      disk.ledger() > 0 ? "a ledger of " + FormatBytes(disk.ledger())
                        : "the ledger, whose length the program decides");
}

}  // namespace

std::string PlanText(const pb::Preview& preview) {
  std::string text = fmt::format(
      "{}: {} of {}, {}, microBatches {}, over {}.\nStrategy: {}, because {}.\n", preview.name(),
      Counted(preview.workers(), "worker"), Counted(preview.trainers(), "trainer"),
      Counted(preview.forecast().servers_size(), "server"), preview.micro_batches(),
      preview.shared_memory() ? "shared memory" : "the network", preview.strategy(),
      preview.reason());
  text += TensorsText(preview, /*tables=*/false) + TensorsText(preview, /*tables=*/true);
  if (const pb::Costs& costs = preview.costs(); preview.has_costs()) {
    text += fmt::format("Measured here: {:.0f} ns a row, {:.2f} ns a byte, {:.0f} ns a message.\n",
                        costs.row(), costs.byte(), costs.message());
  }
  text += MemoryText(preview) + DeviceText(preview.forecast().worker());
  text += fmt::format("The optimizer's state is held {}.\n",
                      Counted(preview.forecast().state_copies(), "time"));
  text += Columns(RoleRows(preview, {"A STEP", "SENT", "RECEIVED", "GROWTH AT MOST"}, StepCells),
                  "<>>>");
  text += DiskText(preview);
  return preview.has_refusal() ? text : text + "The job fits its budgets.\n";
}

}  // namespace paceline
