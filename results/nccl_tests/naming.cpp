#include "results/nccl_tests/naming.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace rankbench::nccl_tests {
namespace {

/// The longest match wins, so that "all_reduce" is not also "reduce".
std::set<Collective> collectives_in(std::string name) {
  constexpr size_t kMostWords = 3;  // "all-to-all"
  std::replace_if(
      name.begin(), name.end(), [](unsigned char letter) { return std::isalpha(letter) == 0; }, '_');
  std::vector<std::string> words = split(name, '_');
  std::erase(words, "");
  std::set<Collective> found;
  for (auto word = words.begin(); word != words.end();) {
    auto end = word + std::min<ptrdiff_t>(kMostWords, words.end() - word);
    while (end > word + 1 && !find_collective(join({word, end}, ""))) --end;
    if (const auto collective = find_collective(join({word, end}, ""))) found.insert(*collective);
    word = end;
  }
  return found;
}

/// Empty if the last row could be one of this collective.
std::string objection_to(Collective collective, const Sweep& sweep) {
  constexpr double kRounding = 0.011;  // GB/s
  constexpr double kTolerance = 0.06;  // a time may have only two digits
  const auto last =
      std::find_if(sweep.rows.rbegin(), sweep.rows.rend(), [](const Row& row) { return !row.timings.empty(); });
  if (last == sweep.rows.rend()) return "";
  const Row& row = *last;
  if (is_reduction(collective) && row.op == "none") return "its rows have no redop";
  if (has_root(collective) != (row.root >= 0)) return row.root >= 0 ? "its rows have a root" : "its rows have no root";
  const Timing& timing = row.timings.front();
  if (sweep.shows_cpu_time || !sweep.failure.empty() || !(timing.microseconds > 0)) return "";
  const int ranks = ranks_in_first_group(sweep);
  const double busbw = algorithm_bandwidth(collective, row.size.bytes, timing.microseconds * 1e-6, ranks) *
                       bus_factor_of(sweep, collective) / 1e9;
  if (std::abs(busbw - timing.busbw) <= kRounding + kTolerance * busbw) return "";
  if (sweep.has_unknown_ranks()) return "no number of ranks gives its last row's busbw";
  return fmt::format("on {} its last row would have a busbw of {:.2f}, not {:.2f}", counted(ranks, "rank"), busbw,
                     timing.busbw);
}

struct Candidates {
  std::set<Collective> collectives;
  const char* source;
};

Candidates candidates_for(const Sweep& sweep, const std::string& folder) {
  std::vector<std::string> path = split(folder + "/" + sweep.source, '/');
  Candidates found{collectives_in(path.back()), "the file's name"};
  if (found.collectives.size() != 1 && sweep.named_before.size() == 1) return {sweep.named_before, "a line before it"};
  for (path.pop_back(); found.collectives.empty() && !path.empty(); path.pop_back())
    found = {collectives_in(path.back()), "the folder's name"};
  return found;
}

}  // namespace

double bus_factor_of(const Sweep& sweep, Collective collective) {
  if (!sweep.has_unknown_ranks()) return bus_bandwidth_factor(collective, ranks_in_first_group(sweep));
  // The fastest row shows it with the most digits.
  Timing fastest;
  for (const Row& row : sweep.rows) {
    if (!row.timings.empty() && row.timings.front().algbw > fastest.algbw) fastest = row.timings.front();
  }
  const double least = bus_bandwidth_factor(collective, 2);
  const double shown = fastest.busbw / fastest.algbw;
  // One rank alone has no bus.
  if (fastest.busbw == 0 && fastest.algbw >= 1) return 0;
  return std::isfinite(shown) ? std::clamp(shown, least, bus_bandwidth_factor(collective, INT32_MAX / 2)) : least;
}

std::optional<Collective> collective_of(const Sweep& sweep, std::optional<Collective> given,
                                        const std::string& folder) {
  if (!sweep.program.empty()) {
    const std::set<Collective> named = collectives_in(sweep.program);
    if (named.size() == 1) return *named.begin();
    // A renamed program may be any of them, but alltoallv has sizes and rates of its own.
    if (!given || lower_case(sweep.program).find("alltoallv") != std::string::npos) return std::nullopt;
  }
  const auto [candidates, source] = given ? Candidates{{*given}, "--collective"} : candidates_for(sweep, folder);
  if (candidates.size() != 1) {
    throw UsageError(
        fmt::format("the collective is ambiguous: the run on line {} does not name it, and the file's name has {}; "
                    "give --collective NAME, or put it in the name, as in all_reduce.log",
                    sweep.line, candidates.empty() ? "none" : "several"));
  }
  const Collective collective = *candidates.begin();
  if (const std::string objection = objection_to(collective, sweep); !objection.empty()) {
    throw UsageError(fmt::format("the run on line {} cannot be {}, as {} says: {}", sweep.line, name_of(collective),
                                 source, objection));
  }
  return collective;
}

int ranks_in_first_group(const Sweep& sweep) {
  const auto is_first = [&](const RankLine& rank) { return rank.group == sweep.ranks.front().group; };
  return static_cast<int>(std::count_if(sweep.ranks.begin(), sweep.ranks.end(), is_first));
}

}  // namespace rankbench::nccl_tests
