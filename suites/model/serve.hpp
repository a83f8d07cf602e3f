// Which serve cases run, and on which ranks. Every rank holds one, and comes to the same rounds.
#pragma once

#include <deque>

#include "suites/model/load_search.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

constexpr const char* kDefaultServedGpuArms = "tp1:fp8+w8a8,tp1:fp8+w8a8+fp8-kv,tp2:bf16,tp2:bf16+fp8-kv";

/// Such a case is short and only checked to be finite, and its mean gap and worst TTFT stand for the percentiles. It is
/// never reported.
constexpr OptionalParam<bool> kPilot{"pilot"};

/// The most that any request's input and output come to.
int longest_request(const ServeOptions& options);

class ServePlan {
 public:
  /// Throws UsageError for lengths beyond the model's, and if nothing fits in memory.
  ServePlan(const Suite& suite, const Bench& bench);

  /// Cases of different arms, each with a group of its own.
  struct Round {
    std::vector<Case> cases;
    bool is_of_pilots = false;
  };

  /// It has no cases once all is done.
  [[nodiscard]] Round next() const;
  void note(const Round& round, const std::vector<Record>& records);

  /// A search adds more.
  [[nodiscard]] int least_cases() const;

 private:
  struct Entrant {
    Arm arm;
    int most = 0;  // requests in flight
    const char* full_of = "";
    std::string misfit;
    std::deque<int> listed;  // the concurrencies that are left, unless it searches
    std::optional<LoadSearch> search;

    [[nodiscard]] std::optional<LoadSearch::Probe> next() const;
  };

  [[nodiscard]] Entrant enter(const Arm& arm) const;
  [[nodiscard]] Case case_of(const Entrant& entrant, LoadSearch::Probe probe) const;

  const Suite& suite_;
  const Bench& bench_;
  Model model_;
  std::vector<Entrant> entrants_;
};

}  // namespace rankbench
