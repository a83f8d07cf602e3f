#include "suites/model/load_search.hpp"

#include <algorithm>
#include <cmath>

namespace rankbench {
namespace {

constexpr size_t kMostPilots = 3;
constexpr int kInterpolations = 2;  // then it bisects, since a TTFT can rise in steps
constexpr double kAim = 0.99;
constexpr double kNearEnough = 0.98;  // of the limit
constexpr int kResolution = 20;       // it ends within a twentieth of the concurrency
constexpr double kMostStride = 8;
constexpr double kLeastElasticity = 1.0 / 256;  // so that noise cannot turn a slope over

}  // namespace

void LoadSearch::note(Probe probe, std::optional<double> share) {
  if (!share) {
    failed_ = probe;
  } else if (probe.is_pilot) {
    pilots_.push_back({probe.concurrency, *share});
  } else {
    between_ += passed_ && missed_ ? 1 : 0;
    (*share <= 1 ? passed_ : missed_) = measured_.emplace_back(Point{probe.concurrency, *share});
  }
}

/// Along the line from its first point to its last, since noise swamps the slope between two near ones; or else as if
/// latency were proportional to the load.
int LoadSearch::aim_from(Point point, const std::vector<Point>& line) const {
  double slope = point.share / point.concurrency;
  if (!line.empty() && line.front().concurrency != line.back().concurrency) {
    const Point last = line.back();
    const Point first = line.front();
    slope = std::max(slope * kLeastElasticity, (last.share - first.share) / (last.concurrency - first.concurrency));
  }
  const double aimed = slope > 0 ? point.concurrency + (kAim - point.share) / slope : most_;
  return static_cast<int>(std::clamp<double>(aimed, 1, std::min<double>(most_, point.concurrency * kMostStride)));
}

std::optional<LoadSearch::Probe> LoadSearch::next() const {
  // A pilot leaves no record, so what went wrong in it is tried again in full.
  if (failed_)
    return failed_->is_pilot && measured_.empty() ? std::optional(Probe{failed_->concurrency, false})
                                                  : next_measurement();
  if (!measured_.empty()) return next_measurement();
  if (pilots_.empty()) return Probe{std::min(first_, most_), most_ > 1};
  const int aimed = aim_from(pilots_.back(), pilots_);
  const bool is_far = std::abs(aimed - pilots_.back().concurrency) > aimed / 10;
  return Probe{aimed, is_far && pilots_.size() < kMostPilots};
}

std::optional<LoadSearch::Probe> LoadSearch::next_measurement() const {
  if (failed_ && !failed_->is_pilot) return std::nullopt;
  const int low = passed_ ? passed_->concurrency : 0;
  const int high = missed_ ? missed_->concurrency : most_ + 1;
  const int step = std::max(1, low / kResolution);
  if (high - low <= (missed_ ? step : 1) || (passed_ && passed_->share >= kNearEnough)) return std::nullopt;
  int aimed = (low + high) / 2;
  if (!passed_ || !missed_) {
    aimed = aim_from(measured_.back(), measured_.size() > 1 ? measured_ : pilots_);
  } else if (between_ < kInterpolations) {
    aimed = aim_from(*passed_, {*passed_, *missed_});
  }
  return Probe{std::min(std::max(aimed, low + step), high - 1), false};
}

}  // namespace rankbench
