#include "decode/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "core/bus_bandwidth.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/run_folder.hpp"

namespace rankbench {
namespace {

constexpr int64_t kLatencyBoundBytes = 64 * kKiB;    // smaller all-reduces take about as long as this one
constexpr int64_t kBandwidthBoundBytes = 16 * kMiB;  // larger ones take longer in proportion

/// From microseconds at 512 bytes, at twice that, and so on.
LinkProfile::Times doubling(const std::vector<double>& microseconds) {
  LinkProfile::Times times;
  for (const double time : microseconds) times.emplace(int64_t{512} << times.size(), 1e-6 * time);
  return times;
}

/// A number with one of these units, or bare in the base unit.
std::optional<double> parse_quantity(const std::string& text,
                                     const std::vector<std::pair<std::string, double>>& units) {
  for (const auto& [unit, size] : units) {
    if (!lower_case(text).ends_with(unit)) continue;
    const auto number = parse_finite(split(text.substr(0, text.size() - unit.size()), ',').front());
    return number ? std::optional(*number * size) : std::nullopt;
  }
  return parse_finite(text);
}

LinkProfile link_of_pair(const std::string& text) {
  const std::vector<std::string> halves = split(text, ',');
  const double latency =
      parse_quantity(halves.front(), {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}}).value_or(-1);
  const double bandwidth =
      parse_quantity(halves.back(), {{"tb/s", 1e12}, {"gb/s", 1e9}, {"mb/s", 1e6}, {"b/s", 1}}).value_or(0);
  if (text.ends_with("Gb/s") || text.ends_with("Mb/s") || text.ends_with("Tb/s")) {
    throw UsageError(fmt::format("--link takes bytes a second, not the bits of '{}': 400Gb/s is 50GB/s", text));
  }
  if (halves.size() != 2 || latency < 0 || latency >= 1 || bandwidth < 1e6) {
    throw UsageError(fmt::format(
        "--link takes a latency under 1s and a bus bandwidth of at least 1MB/s, as in 7us,350GB/s, not '{}'", text));
  }
  return {.name = text,
          .source = fmt::format("a latency of {} and a bus bandwidth of {}, as given", format_seconds(latency),
                                format_quantity(bandwidth, "B/s")),
          .latency = latency,
          .bus_bandwidth = bandwidth};
}

/// A decode step adds, and some other operations take slower algorithms.
bool is_timed_sum(const Record& record) {
  const std::string op = record.params.text("op");
  return record.status == Status::kOk && record.seconds && record.basis != Basis::kProjected &&
         record.ranks.size() > 1 && record.name.starts_with("collective/all_reduce/") && (op.empty() || op == "sum");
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

const std::vector<LinkProfile>& link_profiles() {
  // nccl-tests figures for NCCL 2.29.2, as published in NVIDIA's ai-dynamo/aiconfigurator (Apache-2.0).
  static const std::vector<LinkProfile> kProfiles{
      {"nvlink-h100",
       "NCCL 2.29.2 over NVLink on H100 SXM, as published in NVIDIA's aiconfigurator",
       {{2, doubling({6.18, 5.85, 6.32, 6.46, 6.77, 7.27, 7.08, 7.29, 7.7, 8.81, 10.74, 14.74, 27.86, 33.1, 47.3, 82.17,
                      143.55, 254.57})},
        {4, doubling({9.46, 9.31, 9.52, 9.77, 10.04, 12.46, 11.15, 11.27, 11.42, 11.76, 14.54, 18.12, 27.66, 42.16,
                      62.77, 99.01, 175.67, 330.44})},
        {8, doubling({15.59, 15.6, 15.68, 16.02, 15.96, 18.98, 18.44, 18.68, 19.0, 19.15, 20.13, 25.4, 38.18, 50.49,
                      78.91, 121.91, 199.8, 324.53})}}},
      {"nvlink-h200",
       "NCCL 2.29.2 over NVLink on H200 SXM, as published in NVIDIA's aiconfigurator",
       {{2, doubling({6.05, 6.01, 6.31, 6.69, 6.71, 7.27, 7.28, 7.43, 7.53, 8.69, 10.37, 14.26, 26.84, 32.39, 45.63,
                      76.2, 139.11, 248.32})},
        {4, doubling({9.49, 11.45, 9.59, 9.44, 10.06, 10.87, 11.34, 11.19, 11.33, 11.74, 14.4, 18.06, 27.45, 39.79,
                      60.08, 98.77, 171.63, 323.27})},
        {8, doubling({16.01, 16.76, 15.98, 16.04, 16.67, 18.3, 18.38, 19.89, 21.45, 20.8, 20.46, 26.14, 37.46, 51.37,
                      78.3, 121.74, 197.34, 319.63})}}}};
  return kProfiles;
}

LinkProfile link_of_run(const Run& run) {
  // By ranks, then whether they span nodes, then bytes.
  std::map<int, std::map<bool, std::map<int64_t, std::vector<double>>>> samples;
  std::set<int> timed_ranks;
  bool imported = false;
  for (const Record& record : run.results) {
    if (!is_timed_sum(record)) continue;
    timed_ranks.insert(record.ranks.begin(), record.ranks.end());
    imported = imported || record.basis == Basis::kImported;
    samples[static_cast<int>(record.ranks.size())][record.params.integer("nodes") > 1][record.params.integer("bytes")]
        .push_back(record.seconds->median);
  }
  if (samples.empty())
    throw UsageError(
        "the --link run has no timed all-reduce; make one with `mpirun -np 2 rankbench run --suite collective`");
  if (!run.info.drill.empty())
    throw UsageError(fmt::format("the --link run was a drill (--inject {})", run.info.drill));
  const DeviceInfo device = device_of(run, timed_ranks);
  const std::string origin = imported ? "imported nccl-tests logs" : "the run of " + run.info.started;
  LinkProfile link{.name = "run", .source = fmt::format("those of {} on {}", origin, device.name)};
  link.of_cpus = device.kind == "cpu";
  for (const auto& [ranks, by_span] : samples) {
    for (const auto& [bytes, seconds] : by_span.begin()->second) link.times[ranks][bytes] = median(seconds);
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
  // Whole names, since the PCIe, NVL and Grace variants have other links or none.
  if (gpu_name == "NVIDIA H100 80GB HBM3") return find_link("nvlink-h100");
  if (gpu_name == "NVIDIA H200") return find_link("nvlink-h200");
  return std::nullopt;
}

std::optional<double> LinkProfile::all_reduce_seconds(int gpus, int64_t bytes) const {
  if (bus_bandwidth > 0) return latency + all_reduce_bus_bandwidth(static_cast<double>(bytes), gpus) / bus_bandwidth;
  const auto row = times.find(gpus);
  if (row == times.end()) return std::nullopt;
  const auto above = row->second.lower_bound(bytes);
  if (above == row->second.begin()) {
    return above->first <= std::max(bytes, kLatencyBoundBytes) ? std::optional(above->second) : std::nullopt;
  }
  const auto [below_bytes, below_seconds] = *std::prev(above);
  if (above != row->second.end()) {
    return std::lerp(below_seconds, above->second,
                     static_cast<double>(bytes - below_bytes) / static_cast<double>(above->first - below_bytes));
  }
  if (below_bytes < kBandwidthBoundBytes) return std::nullopt;
  return below_seconds * static_cast<double>(bytes) / static_cast<double>(below_bytes);
}

std::optional<double> LinkProfile::seconds_of(const Traffic& traffic, int gpus) const {
  double sum = 0;
  for (const auto& [bytes, count] : traffic) {
    const std::optional<double> each = all_reduce_seconds(gpus, bytes);
    if (!each) return std::nullopt;
    sum += count * *each;
  }
  return sum;
}

}  // namespace rankbench
