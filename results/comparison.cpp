#include "results/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "results/rate.hpp"

namespace rankbench {
namespace {

constexpr double kSignificance = 0.05;
constexpr size_t kFewestSamples = 4;  // with fewer on each side, no difference at all is significant

std::vector<double> pooled_samples(const CaseRecords& records) {
  std::vector<double> samples;
  for (const Record* record : records) samples.insert(samples.end(), record->samples.begin(), record->samples.end());
  return samples;
}

bool any_is(const CaseRecords& records, Status status) {
  return std::any_of(records.begin(), records.end(), [&](const Record* record) { return record->status == status; });
}

bool may_be_noise(const CaseRecords& base, const CaseRecords& next) {
  const std::vector<double> first = pooled_samples(base);
  const std::vector<double> second = pooled_samples(next);
  return std::min(first.size(), second.size()) >= kFewestSamples && mann_whitney_p(first, second) >= kSignificance;
}

CaseComparison compare_case(const CaseRecords& base, const CaseRecords& next, double threshold) {
  const auto is_new = [&](Status status) { return any_is(next, status) && !any_is(base, status); };
  if (is_new(Status::kWrong)) return {base, next, Change::kNowWrong};
  CaseComparison item{base, next, Change::kUntimed};
  const std::optional<double> before = median_seconds(base);
  const std::optional<double> after = median_seconds(next);
  if (before && after) {
    item.speedup = *before / *after;
    item.change = *after > *before ? Change::kSlower : Change::kFaster;
    if (std::abs(*after / *before - 1) <= threshold || may_be_noise(base, next)) item.change = Change::kNone;
  }
  if (item.change != Change::kSlower && is_new(Status::kError) && any_is(base, Status::kOk))
    item.change = Change::kNowError;
  return item;
}

/// By ranks and nodes. An imported run can hold one collective at several, whose times say nothing about each other.
std::map<std::pair<size_t, int64_t>, CaseRecords> by_shape(const CaseRecords& records) {
  std::map<std::pair<size_t, int64_t>, CaseRecords> shapes;
  for (const Record* record : records)
    shapes[{record->ranks.size(), record->params.integer("nodes")}].push_back(record);
  return shapes;
}

/// One shape on each side is one comparison, even if the two differ: the user chose these runs.
std::vector<CaseComparison> compare_shapes(const CaseRecords& base, const CaseRecords& next, double threshold) {
  const auto before = by_shape(base);
  const auto after = by_shape(next);
  if (before.size() == 1 && after.size() == 1) return {compare_case(base, next, threshold)};
  std::vector<CaseComparison> cases;
  for (const auto& [shape, records] : before) {
    const auto partner = after.find(shape);
    cases.push_back(partner != after.end() ? compare_case(records, partner->second, threshold)
                                           : CaseComparison{records, {}, Change::kOnlyInBase});
  }
  for (const auto& [shape, records] : after) {
    if (!before.contains(shape)) cases.push_back({{}, records, Change::kOnlyInNew});
  }
  return cases;
}

using CasesByName = std::map<std::string, std::vector<const CaseRecords*>>;

CasesByName by_name(const std::vector<CaseRecords>& cases) {
  CasesByName named;
  for (const CaseRecords& records : cases) named[records.front()->name].push_back(&records);
  return named;
}

const CaseRecords* partner_of(const CaseRecords& base, const std::vector<const CaseRecords*>& own_side,
                              const std::vector<const CaseRecords*>& other_side) {
  for (const CaseRecords* other : other_side) {
    if (other->front()->provider == base.front()->provider) return other;
  }
  for (const CaseRecords* own : own_side) {
    for (const CaseRecords* other : other_side) {
      if (own->front()->provider == other->front()->provider) return nullptr;
    }
  }
  // Of several providers, the first is the run's own kernel.
  return &base == own_side.front() && !other_side.empty() ? other_side.front() : nullptr;
}

}  // namespace

Outcome RunComparison::outcome() const {
  const auto any = [&](Change change) { return std::ranges::count(cases, change, &CaseComparison::change) > 0; };
  if (any(Change::kSlower) || any(Change::kNowWrong)) return Outcome::kFail;
  return any(Change::kNowError) ? Outcome::kIncomplete : Outcome::kPass;
}

void trim_for_comparison(Record& record) {
  std::erase_if(record.params.values, [](const auto& param) { return param.first != "nodes"; });
  std::erase_if(record.metrics,
                [](const auto& metric) { return !is_rate_metric(metric.first) && metric.first != kComparedMemory; });
}

RunComparison compare_runs(const Run& base, const Run& next, double threshold) {
  const std::vector<CaseRecords> base_cases = group_by_case(base.results);
  const std::vector<CaseRecords> next_cases = group_by_case(next.results);
  CasesByName base_named = by_name(base_cases);
  CasesByName next_named = by_name(next_cases);
  RunComparison comparison;
  std::set<const CaseRecords*> joined;
  const auto add = [&](const CaseRecords& before, const CaseRecords& after) {
    for (CaseComparison& item : compare_shapes(before, after, threshold)) comparison.cases.push_back(std::move(item));
  };
  for (const CaseRecords& records : base_cases) {
    const std::string& name = records.front()->name;
    const CaseRecords* partner = partner_of(records, base_named[name], next_named[name]);
    joined.insert(partner);
    add(records, partner != nullptr ? *partner : CaseRecords{});
  }
  for (const CaseRecords& records : next_cases) {
    if (!joined.contains(&records)) add({}, records);
  }
  std::vector<double> logarithms;
  for (const CaseComparison& item : comparison.cases) {
    if (item.speedup) logarithms.push_back(std::log(*item.speedup));
  }
  if (!logarithms.empty()) comparison.geometric_mean = std::exp(summarize(logarithms).mean);
  return comparison;
}

}  // namespace rankbench
