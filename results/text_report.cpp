#include "results/text_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/text_p2p.hpp"
#include "results/text_table.hpp"
#include "results/text_verdict.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostProblems = 6;
constexpr size_t kMostDeviceModels = 3;

using Hosts = std::map<int, std::string>;

/// "rank 3 on n1", "ranks 0-15 on 2 hosts".
std::string locate(const std::vector<int>& ranks, const Hosts& hosts) {
  std::set<std::string> names;
  for (const int rank : ranks) {
    const auto host = hosts.find(rank);
    names.insert(host != hosts.end() ? host->second : "an unknown host");
  }
  return fmt::format("{} on {}", describe_ranks(ranks),
                     names.size() == 1 ? *names.begin() : counted(names.size(), "host"));
}

std::string render_heading(const Run& run) {
  std::set<std::string> hosts;
  std::set<std::string> gpus;
  std::map<std::string, size_t> devices_by_model;
  for (const RankInfo& rank : run.ranks) {
    hosts.insert(rank.host);
    if (!rank.device.uuid.empty() && !gpus.insert(rank.device.uuid).second) continue;
    ++devices_by_model[rank.device.is_gpu() ? rank.device.name : fmt::format("CPU rank ({})", rank.device.name)];
  }
  std::vector<std::string> models;
  for (const auto& [model, count] : devices_by_model) {
    if (models.size() < kMostDeviceModels) models.push_back(fmt::format("{} x {}", count, model));
  }
  if (devices_by_model.size() > models.size()) models.emplace_back("others");
  std::string text = render_paragraph(
      fmt::format("rankbench {} ({}), {}: {} on {}, {}", run.info.version, run.info.commit, run.info.started,
                  counted(run.info.world_size, "rank"), counted(hosts.size(), "host"), join(models, ", ")));
  for (const std::string& notice : run.info.notices) text += render_paragraph("Note: " + notice);
  if (!run.info.drill.empty()) text += render_paragraph("DRILL: this run had --inject " + run.info.drill);
  return text;
}

/// Anything but "ok" and "measured": "projected", "wrong 1/8".
std::string describe_exceptions(const CaseRecords& records) {
  std::map<std::string, size_t> counts;
  for (const Record* record : records) {
    if (record->status != Status::kOk) ++counts[name_of(record->status)];
    if (record->basis != Basis::kMeasured) ++counts[name_of(record->basis)];
  }
  std::vector<std::string> notes;
  notes.reserve(counts.size());
  for (const auto& [word, count] : counts) {
    notes.push_back(count == records.size() ? word : fmt::format("{} {}/{}", word, count, records.size()));
  }
  return join(notes, ", ");
}

TableRow case_row(const CaseRecords& records, const Hosts& hosts) {
  const Record& first = *records.front();
  TableRow row{first.provider == "native" ? first.name : fmt::format("{} ({})", first.name, first.provider)};
  CaseRecords timed;
  std::vector<double> times;
  for (const Record* record : records) {
    if (record->status != Status::kOk || !record->seconds) continue;
    timed.push_back(record);
    times.push_back(record->seconds->median);
  }
  if (timed.empty()) {
    row.resize(7, "-");
  } else {
    const Summary spread = summarize(times);
    const Record& slowest = *timed[std::max_element(times.begin(), times.end()) - times.begin()];
    const std::optional<double> share = median_metric(timed, "share_of_ceiling");
    row.insert(row.end(),
               {format_seconds(spread.min), format_seconds(spread.median), format_seconds(spread.max),
                format_rate(timed, spread.median), share ? format_percent(*share) : "-", locate(slowest.ranks, hosts)});
  }
  row.push_back(describe_exceptions(records));
  return row;
}

/// Groups of different shapes have different rates, so each shape that was timed has its own row.
std::vector<TableRow> case_rows(const CaseRecords& records, const Hosts& hosts) {
  const auto shape_of = [](const Record* record) {
    return std::pair(record->params.integer("nodes"), record->ranks.size());
  };
  std::map<std::pair<int64_t, size_t>, CaseRecords> by_shape;
  for (const Record* record : records) {
    if (record->seconds) by_shape[shape_of(record)];
  }
  if (by_shape.size() < 2) return {case_row(records, hosts)};
  for (const Record* record : records) by_shape[shape_of(record)].push_back(record);
  std::vector<TableRow> rows;
  for (const auto& [shape, alike] : by_shape) {
    rows.emplace_back(case_row(alike, hosts)).front() +=
        fmt::format(", {} on {}", counted(shape.second, "rank"), counted(std::max<int64_t>(shape.first, 1), "node"));
  }
  return rows;
}

/// One line for each status and reason, the worst first. Reasons that differ by rank count as one within a case.
std::string render_problems(const std::vector<CaseRecords>& cases, const Hosts& hosts) {
  std::vector<std::string> lines;
  std::set<std::string> skip_reasons;
  for (const Status status : {Status::kWrong, Status::kError, Status::kSkipped}) {
    for (const CaseRecords& records : cases) {
      std::vector<int> ranks;
      std::string reason;
      for (const Record* record : records) {
        if (record->status != status) continue;
        ranks.insert(ranks.end(), record->ranks.begin(), record->ranks.end());
        if (reason.empty()) reason = record->reason;
      }
      if (ranks.empty() || (status == Status::kSkipped && !skip_reasons.insert(reason).second)) continue;
      lines.push_back(
          fmt::format("{}: {}, {}: {}", name_of(status), records.front()->name, locate(ranks, hosts), reason));
    }
  }
  std::string text;
  for (size_t i = 0; i < std::min(lines.size(), kMostProblems); ++i) text += render_paragraph(lines[i]);
  if (lines.size() > kMostProblems) text += fmt::format("... and {} more in run.json\n", lines.size() - kMostProblems);
  return text;
}

std::string render_outcome(const Run& run, size_t cases, const Hosts& hosts) {
  std::map<Status, size_t> counts;
  for (const Record& record : run.results) ++counts[record.status];
  std::vector<std::string> tally;
  tally.reserve(counts.size());
  for (const auto& [status, count] : counts) tally.push_back(fmt::format("{} {}", count, name_of(status)));
  std::string text = fmt::format("{}: {}", upper_case(name_of(run.info.outcome)), counted(cases, "case"));
  if (!tally.empty()) text += fmt::format(", {} ({})", counted(run.results.size(), "result"), join(tally, ", "));
  if (run.info.duration > 0) text += " in " + format_seconds(run.info.duration);
  if (!run.info.complete) text += "; the run is incomplete: it stopped before its end";
  if (!run.info.complete && run.info.planned_cases > 0)
    text += fmt::format(", with {} planned", run.info.planned_cases);
  text += "\n";
  if (!run.info.reason.empty()) text += render_paragraph("Stopped because " + run.info.reason);
  if (!run.info.suspect_ranks.empty()) text += render_paragraph("Suspect: " + locate(run.info.suspect_ranks, hosts));
  return text;
}

}  // namespace

std::string render_text(const Run& run) {
  Hosts hosts;
  for (const RankInfo& rank : run.ranks) hosts[rank.rank] = rank.host;
  const std::vector<CaseRecords> cases = group_by_case(run.results);
  std::vector<TableRow> rows{{"case", "min", "median", "max", "rate", "ceiling", "slowest", ""}};
  for (const CaseRecords& records : cases) std::ranges::move(case_rows(records, hosts), std::back_inserter(rows));

  std::string text = run.verdict ? render_verdict(*run.verdict) + "\n" : "";
  text += render_heading(run) + "\n" + render_table("lrrrrrll", rows);
  if (std::ranges::any_of(run.results,
                          [](const Record& record) { return record.metric("share_of_ceiling").has_value(); })) {
    text += "Times are across ranks; ceiling is the share of each device's read bandwidth in this run.\n";
  }
  text += render_formats(cases);
  text += render_peer_matrices(run);
  if (const std::string problems = render_problems(cases, hosts); !problems.empty()) text += "\n" + problems;
  text += "\n" + render_outcome(run, cases.size(), hosts);
  const bool on_gpus = !run.ranks.empty() && run.ranks.front().device.is_gpu();
  const std::vector<DecodeAnswer> answers = answer_decode(run.results);
  for (const DecodeAnswer& answer : answers) text += "\n" + render_decode(answer, on_gpus);
  return text + render_winners(answers);
}

}  // namespace rankbench
