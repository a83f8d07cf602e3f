#include "decode/engine/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "collectives/providers.hpp"
#include "core/errors.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/schema/cases.hpp"
#include "results/store/run_folder.hpp"

namespace rankbench {
namespace {

constexpr int64_t kLatencyBoundBytes = 64 * kKiB;    // smaller all-reduces take about as long as this one
constexpr int64_t kBandwidthBoundBytes = 16 * kMiB;  // larger ones take longer in proportion
constexpr int kMostCallsAGraph = 100;

std::optional<double> interpolate(const LinkProfile::Times& times, int64_t bytes) {
  const auto above = times.lower_bound(bytes);
  if (above == times.begin()) {
    return above->first <= std::max(bytes, kLatencyBoundBytes) ? std::optional(above->second) : std::nullopt;
  }
  const auto [below_bytes, below_seconds] = *std::prev(above);
  if (above != times.end()) {
    return std::lerp(below_seconds, above->second,
                     static_cast<double>(bytes - below_bytes) / static_cast<double>(above->first - below_bytes));
  }
  if (below_bytes < kBandwidthBoundBytes) return std::nullopt;
  return below_seconds * static_cast<double>(bytes) / static_cast<double>(below_bytes);
}

/// It may be bare, in the base unit; negative if it is no such quantity.
double part_of_pair(const std::string& text, Dimension dimension) {
  return parse_quantity(upper_case(text), dimension).value_or(parse_finite(text).value_or(-1));
}

LinkProfile link_of_pair(const std::string& text) {
  const std::vector<std::string> halves = split(text, ',');
  const double latency = part_of_pair(halves.front(), Dimension::kTime);
  const double bandwidth = part_of_pair(halves.back(), Dimension::kByteRate);
  if (text.ends_with("Gb/s") || text.ends_with("Mb/s") || text.ends_with("Tb/s")) {
    throw UsageError(fmt::format("--link takes bytes a second, not the bits of '{}': 400Gb/s is 50GB/s", text));
  }
  if (halves.size() != 2 || latency < 0 || latency >= 1 || bandwidth < 1e6) {
    throw UsageError(fmt::format(
        "--link takes a latency under 1s and a bus bandwidth of at least 1MB/s, as in 7us,350GB/s, not '{}'", text));
  }
  const LinkProfile::Table given{fmt::format("a latency of {} and a bus bandwidth of {}, as given",
                                             format_seconds(latency), format_quantity(bandwidth, "B/s"))};
  return {.name = text, .library = given, .peer = given, .latency = latency, .bus_bandwidth = bandwidth};
}

/// A decode step adds, and some other operations take slower algorithms.
bool is_timed_sum(const Record& record) {
  const std::optional<CollectiveCase> item = collective_in(record.name);
  return record.status == Status::kOk && record.seconds && record.basis != Basis::kProjected &&
         record.ranks.size() > 1 && item && item->collective == Collective::kAllReduce && item->op == "sum";
}

/// Logs of several clusters can be imported into one run, and their times are not those of one link.
DeviceInfo device_of(const Run& run, const std::set<int>& ranks) {
  std::map<std::string, DeviceInfo> models;
  for (const RankInfo& rank : run.ranks) {
    if (ranks.contains(rank.rank)) models.try_emplace(rank.device.name, rank.device);
  }
  if (models.empty()) return {.name = "unknown devices"};
  if (models.size() > 1 && models.begin()->second.is_gpu()) {
    throw UsageError(fmt::format("the --link run has all-reduces on both {} and {}; use a run of one model of GPU",
                                 models.begin()->first, models.rbegin()->first));
  }
  return models.begin()->second;
}

}  // namespace

LinkProfile link_of_run(const Run& run) {
  // By whether they are the peer provider's and their ranks, then whether they span nodes, then bytes.
  std::map<std::pair<bool, int>, std::map<bool, std::map<int64_t, std::vector<double>>>> samples;
  int peer_calls = 1;
  std::set<int> timed_ranks;
  bool imported = false;
  for (const Record& record : run.results) {
    if (!is_timed_sum(record)) continue;
    timed_ranks.insert(record.ranks.begin(), record.ranks.end());
    imported = imported || record.basis == Basis::kImported;
    const bool is_peer = record.provider == kPeerProvider;
    if (is_peer) peer_calls = std::clamp(record.launches_per_sample, peer_calls, kMostCallsAGraph);
    samples[{is_peer, static_cast<int>(record.ranks.size())}][record.params[param::kNodes] > 1]
           [record.params.integer("bytes")]
               .push_back(record.seconds->median);
  }
  if (samples.empty())
    throw UsageError(
        "the --link run has no timed all-reduce; make one with `mpirun -np 2 rankbench run --suite collective`");
  if (!run.info.drill.empty())
    throw UsageError(fmt::format("the --link run was a drill (--inject {})", run.info.drill));
  const DeviceInfo device = device_of(run, timed_ranks);
  const std::string origin = imported ? "imported nccl-tests logs" : "the run of " + run.info.started;
  const LinkProfile::Table table{fmt::format("those of {} on {}", origin, device.name)};
  LinkProfile link{.name = "run",
                   .library = table,
                   .peer = table,
                   .peer_calls_a_graph = peer_calls,
                   .of_cpus = device.kind == "cpu"};
  for (const auto& [key, by_span] : samples) {
    LinkProfile::Times& times = (key.first ? link.peer : link.library).times[key.second];
    for (const auto& [bytes, seconds] : by_span.begin()->second) times[bytes] = median(seconds);
  }
  return link;
}

LinkProfile find_link(const std::string& text) {
  std::vector<std::string> names;
  for (const LinkProfile& profile : link_profiles()) {
    if (profile.name == lower_case(text)) return profile;
    names.push_back(profile.name);
  }
  if (std::error_code unreadable; std::filesystem::exists(text, unreadable)) return link_of_run(load_run(text));
  if (text.find(',') != std::string::npos) return link_of_pair(text);
  throw UsageError(
      fmt::format("unknown link '{}'; the links are {}, auto and none, a pair such as 7us,350GB/s, or a saved run",
                  text, join(names, ", ")));
}

std::optional<LinkProfile> link_of_gpu(std::string_view gpu_name) {
  for (const LinkProfile& profile : link_profiles()) {
    if (std::ranges::count(profile.gpus, gpu_name) > 0) return profile;
  }
  return std::nullopt;
}

std::optional<double> LinkProfile::seconds_of(const Table& table, const Traffic& traffic, int degree) const {
  if (!is_pair() && !table.times.contains(degree)) return std::nullopt;
  double sum = 0;
  for (const auto& [bytes, count] : traffic) {
    const std::optional<double> each =
        is_pair() ? latency + all_reduce_bus_bandwidth(static_cast<double>(bytes), degree) / bus_bandwidth
                  : interpolate(table.times.at(degree), bytes);
    if (!each) return std::nullopt;
    sum += count * *each;
  }
  return sum;
}

void fields(json::Fields& field, LinkProfile::Table& table) {
  field.required("source", table.source);
  field.required("times", table.times);
}

void fields(json::Fields& field, LinkProfile& link) {
  field.required("name", link.name);
  field.required("library", link.library);
  field.required("peer", link.peer);
  field.required("peer_calls_a_graph", link.peer_calls_a_graph);
  field.required("latency", link.latency);
  field.required("bus_bandwidth", link.bus_bandwidth);
  field.required("of_cpus", link.of_cpus);
}

std::string serialize(const LinkProfile& link) { return json::pack(link); }

LinkProfile deserialize_link(const std::string& bytes) { return json::unpack<LinkProfile>(bytes); }

Projection::Projection(Device& device, int degree, Traffic traffic, std::optional<LinkProfile> link, bool may_use_peers)
    : device_(device), degree_(degree), traffic_(std::move(traffic)), link_(std::move(link)) {
  // CPU ranks have no peer all-reduce, unless they stand in for GPUs that do.
  const bool is_of_gpus = device.info().is_gpu() || (link_ && !link_->peer.times.empty());
  if (may_use_peers && is_of_gpus) {
    why_not_peer_ = obstacle_to_peers();
    loops_back_ = why_not_peer_.empty();
  }
  stand_in_ = loops_back_ ? PeerCommunicator::looped_back(device, degree) : open_disconnected(device);
}

std::string Projection::obstacle_to_peers() const {
  if (std::string why = why_unsuited_to_peers(traffic_, degree_); !why.empty() || !link_) return why;
  const std::optional<double> peer = link_->seconds_of(link_->peer, traffic_, degree_);
  if (!peer) return "the link has no times for it at these sizes";
  const bool is_slower = *peer > link_->seconds_of(link_->library, traffic_, degree_).value_or(*peer);
  return is_slower ? "the link has it as the slower of the two at these sizes" : "";
}

std::optional<Projection::Addition> Projection::addition() const {
  if (!link_) return std::nullopt;
  const LinkProfile::Table& table = loops_back_ ? link_->peer : link_->library;
  const std::optional<double> seconds = link_->seconds_of(table, traffic_, degree_);
  if (!seconds) return std::nullopt;
  const double own = loops_back_ ? seconds_alone(device_, *stand_in_, traffic_, link_->peer_calls_a_graph) : 0;
  return Addition{std::max(0.0, *seconds - own), table.source};
}

}  // namespace rankbench
