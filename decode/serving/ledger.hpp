// What users of a serving loop saw, worked out from its passes and their times.
#pragma once

#include <map>
#include <optional>

#include "decode/serving/scheduler.hpp"

namespace rankbench {

/// In seconds.
struct Served {
  double seconds = 0;
  int64_t output_tokens = 0;
  int64_t ended_requests = 0;
  // One for each of the followed requests; a TPOT only if it has two tokens.
  std::vector<double> ttfts;
  std::vector<double> tpots;
  std::vector<double> lifetimes;
  std::map<double, int64_t> gaps;  // how often each time passed between two tokens of any request

  [[nodiscard]] double gap_at(double share) const;
  [[nodiscard]] double mean_gap() const;
};

/// Follows the first requests that arrive, each to its end: to take those that end first would favour the short.
class Ledger {
 public:
  /// It follows up to `requests`, and none but the first that arrives after `seconds`.
  Ledger(int concurrency, int requests, double seconds) : slots_(concurrency), requests_(requests), closing_(seconds) {}

  /// The next pass. It changes nothing once the ledger is complete.
  void add(const ServingPass& pass, double seconds);

  [[nodiscard]] bool is_complete() const {
    return followed_ > 0 && is_closed() && std::ssize(served_.lifetimes) == followed_;
  }
  [[nodiscard]] const Served& served() const { return served_; }

 private:
  struct Slot {
    std::optional<double> arrival;  // if it is followed
    std::optional<double> last_token;
    double first_token = 0;
    int tokens = 0;
  };

  [[nodiscard]] bool is_closed() const {
    return followed_ == requests_ || (followed_ > 0 && served_.seconds > closing_);
  }
  void add_token(const Turn& turn);

  std::vector<Slot> slots_;
  int requests_;
  double closing_;
  int followed_ = 0;
  Served served_;
};

}  // namespace rankbench
