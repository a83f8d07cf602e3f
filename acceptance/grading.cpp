#include "acceptance/grading.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench::acceptance {
namespace {

constexpr size_t kMembersPerBest = 40;  // "the best" is the median of the top twentieth

struct Timed {
  const Subject* subject;
  double rate;  // of its first attempt
};

/// With few nodes a bad one is in half of the pairs or more, and would set the median.
void leave_out_common_endpoint(std::vector<Timed>& rising, const Fleet& fleet, double gap) {
  for (const Ranks& endpoint : endpoints_of(rising.front().subject->ranks, fleet)) {
    const auto has_it = [&](const Timed& timed) { return std::ranges::includes(timed.subject->ranks, endpoint); };
    const auto rest = std::ranges::find_if_not(rising, has_it);
    if (rest == rising.end() || rest - rising.begin() < std::max<ptrdiff_t>(2, rising.end() - rest)) continue;
    if (std::any_of(rest, rising.end(), has_it) || (rest - 1)->rate >= rest->rate * (1 - gap)) continue;
    rising.erase(rising.begin(), rest);
    return;
  }
}

/// CPU ranks run faster in a smaller job, and must not make those of the first run look slow.
void leave_out_later_runs(std::vector<Timed>& all) {
  const auto is_later = [](const Timed& timed) {
    return timed.subject->first.record->params.values.contains(kFromLaterRun);
  };
  if (!std::ranges::all_of(all, is_later)) std::erase_if(all, is_later);
}

class Grader {
 public:
  Grader(const Peers& peers, const std::set<int>& culprits, const Fleet& fleet, const Standards& standards)
      : peers_(peers), fleet_(fleet), standards_(standards), floor_(floor_of(peers, standards.criteria)) {
    for (const Subject& subject : peers.members) {
      if (subject.is_timed() && (peers.size == 1 || !subject.touches(culprits)))
        timed_.push_back({&subject, subject.first.rate});
    }
    if (timed_.empty()) return;
    if (!peers.device->is_gpu()) leave_out_later_runs(timed_);
    std::ranges::sort(timed_, {}, &Timed::rate);
    long_enough_ = middle().subject->first.record->seconds->median >= criteria().shortest;
    if (long_enough_ && !peers.mixed_models && peers.members.size() > 1) set_reference();
  }

  [[nodiscard]] bool has_rule() const {
    return floor_ != nullptr || usual_ || (long_enough_ && standards_.baseline.of(peers_));
  }

  /// The median against the best members and against the baseline.
  [[nodiscard]] Assessment of_median() const {
    Assessment result{Grade::kGood};
    if (!usual_ || only_suspects_ || !middle().subject->at_largest_size) return result;
    const Subject& subject = *middle().subject;
    const Reference best{timed_[timed_.size() - 1 - timed_.size() / kMembersPerBest].rate, 0, timed_.size()};
    hold_to(best, criteria().fleet, "best", "the best members", subject, subject.first, result);
    // Luck with cores can put one CPU rank far ahead of the rest.
    if (!peers_.device->is_gpu()) result.grade = std::min(result.grade, Grade::kDoubtful);
    if (Assessment earlier = median_against_baseline(); earlier.grade > result.grade) result = std::move(earlier);
    if (result.grade > Grade::kGood)
      result.detail = fmt::format("the median of {} is {}", timed_.size(), result.detail);
    return result;
  }

  [[nodiscard]] Assessment of(const Subject& subject) const {
    for (const auto& [status, grade] : {std::pair(Status::kWrong, Grade::kWrong), {Status::kError, Grade::kBroken}}) {
      const auto found = std::ranges::find(subject.attempts, status, &Record::status);
      // One rank's error may be the job's own, such as a lack of memory: it leaves the case undone, and blames nobody.
      if (found == subject.attempts.end() || (status == Status::kError && peers_.size == 1)) continue;
      return {.grade = grade, .rule = name_of(status), .detail = (*found)->reason};
    }
    if (std::ranges::count(subject.attempts, Status::kOk, &Record::status) == 0) return {};
    if (!subject.is_timed() || !subject.at_largest_size) return {Grade::kGood};
    Assessment result = of_attempt(subject, subject.fastest);
    if (result.grade > Grade::kGood && subject.attempts.size() > 1) {
      result.detail += fmt::format(", at best in {} attempts", subject.attempts.size());
    }
    if (result.grade > Grade::kGood || subject.attempts.size() == 1) return result;
    Assessment first = of_attempt(subject, subject.first);
    if (!first.fails()) return result;
    first.grade = Grade::kDoubtful;
    first.recovered = true;
    first.detail += " at first, but not when retested";
    return first;
  }

 private:
  [[nodiscard]] const Criteria& criteria() const { return standards_.criteria; }
  [[nodiscard]] const Timed& middle() const { return timed_[timed_.size() / 2]; }

  void set_reference() {
    const size_t timed_members = std::ranges::count_if(peers_.members, &Subject::is_timed);
    if (timed_members < 2) return;
    // Groups that were formed to isolate a fault are mostly bad, so the best of them is the measure.
    only_suspects_ =
        std::ranges::all_of(timed_, [](const Timed& timed) { return timed.subject->first.record->attempt > 1; });
    if (only_suspects_) {
      usual_ = {timed_.back().rate, 0, timed_.size()};
      return;
    }
    if (peers_.size > 1) leave_out_common_endpoint(timed_, fleet_, criteria().peers.fail);
    std::vector<double> rates(timed_.size());
    std::ranges::transform(timed_, rates.begin(), &Timed::rate);
    usual_ = reference_of(rates, peers_, criteria());
    shared_decline_ = median_against_baseline().grade;
  }

  [[nodiscard]] Assessment median_against_baseline() const {
    Assessment result{Grade::kGood};
    std::optional<Reference> earlier = standards_.baseline.of(peers_);
    if (!earlier || timed_.size() < 2 || fleet_.nodes().size() < 2) return result;
    earlier->spread /= std::sqrt(timed_.size());
    hold_to(*earlier, criteria().baseline, "baseline", "the baseline", *middle().subject, middle().subject->first,
            result);
    return result;
  }

  /// Replaces `result` if this rule gives a worse one.
  void hold_to(const Reference& reference, const Levels& levels, const char* rule, std::string_view what,
               const Subject& subject, const Timing& attempt, Assessment& result) const {
    const Grade grade = grade_shortfall(subject, attempt, reference, levels, peers_, criteria());
    if (grade <= result.grade) return;
    const double rate = attempt.rate;
    result = {grade, rule, rate, reference.rate,
              fmt::format("{} under {}", format_percent(1 - rate / reference.rate), what)};
  }

  [[nodiscard]] Assessment of_attempt(const Subject& subject, const Timing& attempt) const {
    Assessment result{Grade::kGood};
    if (const double rate = attempt.rate; floor_ != nullptr && rate < std::max(floor_->rate.warn, floor_->rate.fail)) {
      const bool fails = rate < floor_->rate.fail;
      result = {fails ? Grade::kSlow : Grade::kDoubtful, "floor", rate, fails ? floor_->rate.fail : floor_->rate.warn,
                fmt::format("under the floor ({})", floor_->source)};
    }
    if (usual_) {
      hold_to(*usual_, criteria().peers, "peers", only_suspects_ ? "the best of its peers" : "the median of its peers",
              subject, attempt, result);
    }
    if (const auto earlier = standards_.baseline.of(peers_, subject, fleet_); earlier && long_enough_) {
      Assessment own = result;
      hold_to(*earlier, criteria().baseline, "baseline", "the baseline", subject, attempt, own);
      if (own.grade > shared_decline_) result = std::move(own);
    }
    return result;
  }

  const Peers& peers_;
  const Fleet& fleet_;
  const Standards& standards_;
  const Floor* floor_;
  std::vector<Timed> timed_;  // by rising rate
  bool long_enough_ = false;
  bool only_suspects_ = false;
  std::optional<Reference> usual_;
  Grade shared_decline_ = Grade::kGood;  // from the baseline: what all have lost is no member's fault
};

}  // namespace

void grade_peers(Peers& peers, const std::set<int>& culprits, const Fleet& fleet, const Standards& standards) {
  const Grader grader(peers, culprits, fleet, standards);
  peers.compared = grader.has_rule();
  peers.together = grader.of_median();
  for (Subject& subject : peers.members) subject.result = grader.of(subject);
}

const Floor* floor_of(const Peers& peers, const Criteria& criteria) {
  if (peers.mixed_models) return nullptr;
  return criteria.floor_for(*peers.device, peers.name, peers.nodes, peers.size, peers.bytes());
}

std::vector<Ranks> endpoints_of(const Ranks& group, const Fleet& fleet) {
  std::vector<Ranks> endpoints = fleet.by_node(group);
  if (endpoints.size() > 1) return endpoints;
  endpoints.clear();
  for (const int rank : group) endpoints.push_back({rank});
  return endpoints;
}

}  // namespace rankbench::acceptance
