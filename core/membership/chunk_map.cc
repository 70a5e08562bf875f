#include "core/membership/chunk_map.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "core/membership/grid.h"
#include "core/state/late_save.h"

namespace paceline {

namespace {

HolderSpec CopyOf(const std::vector<Range>& chunks, uint32_t chunk, uint32_t server, bool serves) {
  const Range floats = chunks[chunk];
  return {.role = pb::ROLE_PS,
          .index = server,
          .share = {.floats = floats, .tables = chunk, .may_lead = chunk == 0},
          .summed = floats,
          .chunk = chunk,
          .serves = serves,
          .held = floats,
          .target = floats,
          .saved = {serves ? floats : Range(), serves}};
}

std::vector<Range> ServerChunks(const pb::Plan& plan) {
  return ServerRanges(plan.declaration(), plan.spec(), plan.servers_size());
}

// Each member saves what it holds of its own chunk, and whoever can saves the rest. But only the
// first has a replica write the weights that are not the job's to update.
void ShareCheckpointsOut(ChunkMap& map, const Layout& layout, Range divided) {
  std::vector<RangeSet> shares(map.size());
  const std::vector<RangeSet> chunks = layout.StateChunks(map.size());
  RangeSet unsaved = divided;
  for (size_t rank = 0; rank < map.size(); ++rank) {
    const HolderSpec& member = map[rank];
    shares[rank] = member.held & chunks[member.chunk] & unsaved;
    unsaved = unsaved - shares[rank];
  }
  const Range flat = divided.Intersect(layout.stateful());
  for (size_t rank = 0; rank < map.size(); ++rank) {
    HolderSpec& member = map[rank];
    const RangeSet share = shares[rank] | (member.held & unsaved);
    member.saved.floats = (member.saved.floats - flat) | (share & flat);
    member.saved.own_states = share - flat;
    unsaved = unsaved - member.held;
  }
}

// Cuts the floats into stripes, and deals those out to so many chunks in turn.
std::vector<RangeSet> StripedChunks(const Layout& layout, uint64_t first, size_t count,
                                    uint32_t stripes) {
  std::vector<RangeSet> chunks(count);
  size_t dealt = 0;
  for (const Range stripe : layout.Chunks(count * std::max(stripes, 1U), first)) {
    chunks[dealt++ % count].Add(stripe);
  }
  return chunks;
}

// `chunks` are numbered column by column.
void PlaceInGrid(ChunkMap& map, const pb::WorkerGroup& group, const std::vector<RangeSet>& chunks) {
  const pb::WorkerGroup::Grid& grid = group.grid();
  std::vector<uint32_t> ranks(map.size());  // By place.
  for (const HolderSpec& member : map) {
    ranks[group.members(static_cast<int>(member.rank)).place()] = member.rank;
  }
  std::vector<RangeSet> columns(grid.columns());
  for (size_t i = 0; i < chunks.size(); ++i) columns[i / grid.summing_rows()] |= chunks[i];

  for (uint32_t at = 0; at < map.size(); ++at) {
    HolderSpec& member = map[ranks[at]];
    GridPlace& place = member.place.emplace(
        GridPlace{at / grid.row_size(), at % grid.row_size(), RelayedColumns(group, at)});
    RangeSet relayed;
    for (uint64_t i = place.relayed_columns.begin; i < place.relayed_columns.end; ++i) {
      relayed |= columns[i];
    }
    place.relayed = Stripes(relayed);
    if (Sums(group, group.members(static_cast<int>(member.rank)))) {
      member.summed = Stripes(chunks[place.column * grid.summing_rows() + place.row]);
    } else {
      // A relay has a link to the top of its column, and any other member to the start of its row.
      place.briefer =
          ranks[place.relayed_columns.empty() ? at - place.column : place.relayed_columns.begin];
    }
  }
}

// Each member's trainers save a run of whole tensors, in the order of their ranks. A tensor goes to
// the share that its middle would be in.
void ShareDevicesOut(ChunkMap& map, const Layout& layout, const RangeSet& weights) {
  const auto size_of = [&](const Segment& each) {
    return weights.Contains(each.floats) && !each.starts_frozen ? each.floats.size() : 0;
  };
  uint64_t total = 1;
  for (const Segment& segment : layout.segments()) total += size_of(segment);
  for (HolderSpec& member : map) member.saved.floats = member.saved.floats - weights;
  uint64_t taken = 0;
  const std::span<const Segment> segments = layout.segments();
  for (size_t i = 0; i < segments.size(); ++i) {
    const size_t rank = (taken + size_of(segments[i]) / 2) * map.size() / total;
    const uint64_t end = i + 1 < segments.size() ? segments[i + 1].floats.begin : layout.floats();
    map[rank].saved.floats |= weights & Range{segments[i].floats.begin, end};
    taken += size_of(segments[i]);
  }
}

}  // namespace

ChunkMap MapToServers(const pb::Plan& plan) {
  const std::vector<Range> chunks = ServerChunks(plan);
  ChunkMap map;
  for (const pb::WorkerGroup::ServerCopy& copy : plan.group().copies()) {
    const bool serves = map.empty() || map.back().chunk != copy.chunk();
    HolderSpec& holder = map.emplace_back(CopyOf(chunks, copy.chunk(), copy.index(), serves));
    holder.endpoints = copy.endpoints();
  }
  for (int i = 0; i < plan.servers_size() && !HasServerCopies(plan); ++i) {
    map.emplace_back(CopyOf(chunks, i, i, /*serves=*/true)).endpoints = plan.servers(i).endpoints();
  }
  for (uint32_t i = 0; i < map.size(); ++i) map[i].voter = i;
  return map;
}

ChunkMap MapToGroup(const pb::Plan& plan) {
  const pb::WorkerGroup& group = plan.group();
  const Layout layout(plan.declaration());
  const Range floats = GroupFloats(plan);
  const size_t count = group.has_grid() ? group.grid().columns() * group.grid().summing_rows()
                                        : group.members_size();
  const std::vector<RangeSet> chunks = StripedChunks(layout, floats.begin, count, group.stripes());
  // Without servers, any member may come to lead, and each has all rows.
  Share share{.floats = floats, .may_lead = plan.servers().empty(), .in_worker = true};
  if (plan.servers().empty()) share.tables = 0;
  const uint32_t servers = HasServerCopies(plan) ? group.copies_size() : plan.servers_size();
  const Range divided{0, group.floats()};
  const RangeSet undivided = share.floats - RangeSet(divided);

  ChunkMap map;
  for (const pb::WorkerGroup::Member& member : group.members()) {
    const uint32_t rank = map.size();
    const uint32_t chunk = divided.empty() ? rank : member.chunk();
    map.push_back({.role = pb::ROLE_WORKER,
                   .index = member.index(),
                   .endpoints = member.endpoints(),
                   .voter = servers + rank,
                   .share = share,
                   .summed = group.has_grid() ? Stripes() : Stripes(chunks[chunk]),
                   .counts_rows = rank == 0,
                   .chunk = chunk,
                   .held = RangeSet::FromBounds(member.held()) | undivided,
                   .target = RangeSet::FromBounds(member.target()) | undivided,
                   .saved = {rank == 0 ? share.floats : Range(), rank == 0},
                   .rank = rank});
  }
  if (group.has_grid()) PlaceInGrid(map, group, chunks);
  if (!divided.empty()) ShareCheckpointsOut(map, layout, divided);
  if (plan.declaration().resident() && !map.empty()) {
    ShareDevicesOut(map, layout, TrainersWeights(plan.declaration(), layout));
  }
  return map;
}

ChunkMap FirstCopiesOf(const pb::Plan& plan, uint32_t server) {
  if (!HasServerCopies(plan)) return {MapToServers(plan)[server]};
  const std::vector<Range> chunks = ServerChunks(plan);
  const int copies = plan.chunk_servers_size() / plan.servers_size();
  ChunkMap map;
  for (int i = 0; i < plan.chunk_servers_size(); ++i) {
    if (plan.chunk_servers(i) != server) continue;
    map.push_back(CopyOf(chunks, i / copies, server, /*serves=*/false));
  }
  return map;
}

std::vector<Range> RunsOfLikeHolders(const ChunkMap& group) {
  std::set<uint64_t> cuts;
  for (const HolderSpec& member : group) {
    for (const Range run : member.target) cuts.insert({run.begin, run.end});
  }
  std::vector<Range> runs;
  for (auto end = cuts.begin(); end != cuts.end(); ++end) {
    if (end != cuts.begin()) runs.push_back({*std::prev(end), *end});
  }
  return runs;
}

}  // namespace paceline
