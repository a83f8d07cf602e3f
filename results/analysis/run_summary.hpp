// A run as a whole, in the words that every kind of report uses.
#pragma once

#include <set>

#include "results/analysis/rank_index.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

/// "16 ranks on 2 hosts, 16 x NVIDIA H100 80GB HBM3".
std::string describe_hardware(const Run& run);

/// `text`, or "date unknown".
std::string or_unknown(const std::string& text, const char* what);

/// The version, the start and the hardware.
std::string describe_origin(const Run& run);

/// "PASS: 31 cases, ...", then why it stopped and who is suspect, where that is known.
std::vector<std::string> describe_outcome(const Run& run, size_t cases, const RankIndex& ranks);

/// Those of the results that are not skipped.
std::set<Basis> bases_in(const Run& run);

/// Each fact about the devices, libraries and settings, with its distinct values and the ranks that have each.
using Facts = std::map<std::string, std::map<std::string, std::vector<int>>>;
Facts facts_of(const std::vector<RankInfo>& ranks);

inline bool ran_on_gpus(const Run& run) { return !run.ranks.empty() && run.ranks.front().device.is_gpu(); }

}  // namespace rankbench
