#include "results/nccl_tests/importer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/nccl_tests/gpu_list.hpp"
#include "results/nccl_tests/naming.hpp"
#include "results/nccl_tests/sweep_records.hpp"

namespace rankbench {
namespace {

using nccl_tests::Sweep;

constexpr size_t kLargestRun = 512 * kMiB;

struct Group {
  std::vector<int> ranks;
  std::set<std::string_view> hosts;
};

/// `merged` has each rank line's index in the run.
std::map<int, Group> groups_of(const Sweep& sweep, const std::vector<int>& merged) {
  std::map<int, Group> groups;
  for (size_t i = 0; i < sweep.ranks.size(); ++i) {
    Group& group = groups[sweep.ranks[i].group];
    group.ranks.push_back(merged[i]);
    group.hosts.insert(sweep.ranks[i].host);
  }
  for (auto& [number, group] : groups) std::sort(group.ranks.begin(), group.ranks.end());
  return groups;
}

/// Every record lists its ranks, so a small log can make a large run.
size_t estimate_bytes(const Sweep& sweep) {
  constexpr size_t kEntry = 700;
  constexpr size_t kRankInList = 6;
  std::set<int> groups;
  for (const nccl_tests::RankLine& rank : sweep.ranks) groups.insert(rank.group);
  size_t rank_entry = kEntry / 4;
  for (const auto& [name, value] : sweep.environment) rank_entry += name.size() + value.size() + kEntry / 10;
  const size_t timing = groups.size() * (kEntry + sweep.source.size()) + sweep.ranks.size() * kRankInList;
  return kEntry + sweep.ranks.size() * rank_entry + (2 * sweep.rows.size() + 1) * timing;
}

/// Finished sweeps, from which one that printed no row can learn its type.
class Models {
 public:
  Models(const std::vector<Sweep>& sweeps, const std::vector<Collective>& collectives) {
    for (size_t i = 0; i < sweeps.size(); ++i) {
      if (!sweeps[i].failed_checks || sweeps[i].rows.empty()) continue;
      first_.try_emplace({sweeps[i].settings.max_bytes, collectives[i]}, &sweeps[i]);
      first_.try_emplace({sweeps[i].settings.max_bytes, std::nullopt}, &sweeps[i]);
    }
  }

  [[nodiscard]] const Sweep* of(const Sweep& sweep, Collective collective) const {
    auto found = first_.find({sweep.settings.max_bytes, collective});
    if (found == first_.end()) found = first_.find({sweep.settings.max_bytes, std::nullopt});
    return found != first_.end() ? found->second : nullptr;
  }

 private:
  std::map<std::pair<int64_t, std::optional<Collective>>, const Sweep*> first_;
};

std::vector<std::string> caveats_of(const std::vector<Record>& records) {
  std::set<std::string> averaged;
  std::set<std::string> unplaced;
  size_t unchecked = 0;
  for (const Record& record : records) {
    if (record.params.integer("groups") > 1) averaged.insert(record.params.text("source"));
    if (!record.params.values.contains("nodes")) unplaced.insert(record.params.text("source"));
    if (record.check && !record.check->passed()) ++unchecked;
  }
  std::vector<std::string> caveats;
  if (unchecked > 0) {
    caveats.push_back(
        fmt::format("nccl-tests did not check the data of {} (validation off, or N/A)", counted(unchecked, "result")));
  }
  if (!averaged.empty()) {
    caveats.push_back(
        fmt::format("in {}, such as {}, several groups ran at once; nccl-tests prints one row for them all, so each "
                    "group has the same figures and a slow one does not stand out",
                    counted(averaged.size(), "log"), *averaged.begin()));
  }
  if (!unplaced.empty()) {
    caveats.push_back(fmt::format(
        "in {}, such as {}, a table has no rank lines: its hosts and GPUs are unknown, and one rank stands for them",
        counted(unplaced.size(), "log"), *unplaced.begin()));
  }
  return caveats;
}

}  // namespace

bool Importer::add(const std::string& name, std::string_view text, const std::string& folder) {
  std::vector<Sweep> sweeps;
  if (std::optional<Sweep> sweep = nccl_tests::read_json_log(text)) {
    sweeps.push_back(std::move(*sweep));
  } else {
    sweeps = nccl_tests::read_text_log(text);
  }
  for (Sweep& sweep : sweeps) {
    sweep.source = name;
    add_sweep(std::move(sweep), folder);
  }
  return !sweeps.empty();
}

void Importer::add_gap(std::string notice) {
  if (gaps_++ == 0) first_gap_ = notice;
  add_notice(std::move(notice));
}

void Importer::add_sweep(Sweep sweep, const std::string& folder) {
  estimated_bytes_ += estimate_bytes(sweep);
  if (estimated_bytes_ > kLargestRun) {
    throw UsageError(fmt::format("with it the run would be over the limit of {} MiB; import fewer logs at a time",
                                 kLargestRun / kMiB));
  }
  if (sweep.ranks.empty() && sweep.rows.empty()) {
    const std::string& cause = sweep.failure.empty() ? sweep.complaint : sweep.failure;
    return add_gap(fmt::format("{}: a run has no rank lines, so its GPUs are unknown and it gives no result{}",
                               locate(sweep), cause.empty() ? "" : ": " + cause));
  }
  if (sweep.ranks.empty()) sweep.ranks = {{.host = kUnknownHost, .model = kUnknownModel}};
  std::optional<Collective> collective;
  try {
    collective = collective_of(sweep, given_, folder);
  } catch (const UsageError& error) {
    // Notes that lie among the logs may quote a table, and must not cost the rest.
    if (!sweep.has_unknown_ranks()) throw;
    return add_gap(fmt::format("{}: a table without rank lines gives no result: {}", sweep.source, error.what()));
  }
  if (!collective) {
    return add_gap(fmt::format("{}: '{}' is not a collective that rankbench knows, so it gives no result",
                               locate(sweep), sweep.program));
  }
  sweeps_.push_back(std::move(sweep));
  collectives_.push_back(*collective);
}

Run Importer::run() const {
  nccl_tests::GpuList gpus = merge_gpus(sweeps_);
  const Models models(sweeps_, collectives_);
  Run run{.ranks = std::move(gpus.ranks)};
  std::map<std::vector<int>, std::map<std::string, int>> attempts;  // by ranks and case
  for (size_t i = 0; i < sweeps_.size(); ++i) {
    const Sweep& sweep = sweeps_[i];
    const std::vector<Record> records = records_of(sweep, collectives_[i], models.of(sweep, collectives_[i]));
    const std::map<int, Group> groups = groups_of(sweep, gpus.of_each_sweep[i]);
    for (const auto& [number, group] : groups) {
      std::map<std::string, int>& attempts_of_group = attempts[group.ranks];
      for (Record record : records) {
        record.ranks = group.ranks;
        record.attempt = ++attempts_of_group[record.name];
        if (!sweep.has_unknown_ranks()) record.params.values["nodes"] = std::ssize(group.hosts);
        if (groups.size() > 1) record.params.values["groups"] = std::ssize(groups);
        run.results.push_back(std::move(record));
      }
    }
  }
  RunInfo& info = run.info;
  info = {.complete = gaps_ == 0, .world_size = static_cast<int>(run.ranks.size()), .notices = notices_};
  for (std::string& caveat : caveats_of(run.results)) info.notices.push_back(std::move(caveat));
  info.reason = first_gap_;
  if (gaps_ > 1) info.reason += fmt::format("; the notes have {} more like it", gaps_ - 1);
  info.outcome = outcome_of(run.results, info.complete);
  return run;
}

}  // namespace rankbench
