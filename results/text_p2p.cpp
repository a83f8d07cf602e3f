#include "results/text_p2p.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "results/text_table.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostNodes = 2;
constexpr size_t kMostRanks = 32;

struct Node {
  std::string host;
  std::set<int64_t> ranks;
  std::map<std::tuple<std::string, int64_t, int64_t>, std::string> cells;  // by kind, source and destination
  double least_rate = INFINITY;                                            // 0 if a copy failed
  bool is_timed = false;
};

void add(const Record& record, Node& node) {
  const int64_t source = record.params.integer("source");
  const int64_t destination = record.params.integer("destination");
  node.ranks.insert({source, destination});
  std::string& cell = node.cells[{record.params.text("kind"), source, destination}] = name_of(record.status);
  if (record.status == Status::kWrong || record.status == Status::kError) node.least_rate = 0;
  if (!record.seconds) return;
  const std::optional<double> rate = record.metric("bytes_per_second");
  cell = rate ? fmt::format("{:.1f}", *rate / 1e9) : fmt::format("{:.2f}", record.seconds->median * 1e6);
  node.least_rate = std::min(node.least_rate, rate.value_or(INFINITY));
  node.is_timed = true;
}

std::string render_matrix(const Node& node, const std::string& kind, const char* unit) {
  std::vector<TableRow> rows{{""}};
  bool has_any = false;
  for (const int64_t source : node.ranks) {
    rows.front().push_back(std::to_string(source));
    TableRow& row = rows.emplace_back(TableRow{std::to_string(source)});
    for (const int64_t destination : node.ranks) {
      const auto cell = node.cells.find({kind, source, destination});
      has_any = has_any || cell != node.cells.end();
      row.push_back(cell != node.cells.end() ? cell->second : "-");
    }
  }
  if (!has_any) return "";
  const std::string title =
      fmt::format("Peer {} on {}, in {}, from the row's rank to the column's:", kind, node.host, unit);
  return "\n" + render_paragraph(title) + render_table(std::string(rows.size(), 'r'), rows);
}

}  // namespace

std::string render_peer_matrices(const Run& run) {
  std::map<int64_t, std::string> hosts;
  for (const RankInfo& rank : run.ranks) hosts[rank.rank] = rank.host;
  std::map<std::string, Node> nodes;
  for (const Record& record : run.results) {
    if (record.suite != "p2p" || !record.params.values.contains("source")) continue;
    const std::string& host = hosts[record.params.integer("source")];
    add(record, nodes.try_emplace(host, Node{host}).first->second);
  }
  std::multimap<double, const Node*> slowest_first;
  for (const auto& [host, node] : nodes) {
    if (node.is_timed && node.ranks.size() <= kMostRanks) slowest_first.emplace(node.least_rate, &node);
  }
  std::string text;
  for (size_t shown = 0; const auto& [rate, node] : slowest_first) {
    if (shown++ == kMostNodes) return text + "The other nodes' slowest pairs are faster; run.json has them all.\n";
    text += render_matrix(*node, "bandwidth", "GB/s") + render_matrix(*node, "latency", "us");
  }
  return text;
}

}  // namespace rankbench
