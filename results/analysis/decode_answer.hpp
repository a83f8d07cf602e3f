// Which way of serving a model is the fastest, and which serves the most for each GPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/schema/run.hpp"

namespace rankbench {

/// Published predictors of tensor-parallel latency are off by 6 to 9%, so a projection cannot settle less than this.
constexpr double kSmallestProjectedGap = 0.10;

/// One arm over all the ranks or groups that ran it. Figures are medians over `records`.
struct ArmSummary {
  std::string label;  // "TP1 FP8 W8A16"
  std::string arm;    // "tp1:fp8"
  int gpus = 1;
  Basis basis = Basis::kMeasured;
  CaseRecords records;  // the right ones, of groups within one node if there are any
  std::optional<double> p50;
  std::optional<double> p90;
  std::optional<double> p99;
  double noise = 0;  // a fraction of p50 by which chance may have moved it; infinite for one sample
  std::string why_untimed;
  std::optional<double> first_token;  // the median of its prefill case

  [[nodiscard]] std::optional<double> metric(Metric which) const { return median_metric(records, which); }
};

/// How many times as fast one arm is as another that differs from it in one way.
struct Gain {
  enum class Cause { kPrecision, kGpus };

  Cause cause;
  std::string from;  // "tp1:bf16"
  std::string to;
  double speedup;
  Basis basis;
};

/// Each arm against BF16 at its own degree, and against its own precision at the lowest degree, where those ran.
std::vector<Gain> gains_among(const std::vector<ArmSummary>& arms);

/// "TP1 FP8 W8A8", from "tp1:fp8+w8a8".
std::string label_of(const std::string& arm);

/// One question, put to the arms that were timed.
struct Contest {
  std::optional<std::string> winner;  // only if it is clear of every other arm
  std::optional<double> gap;          // the runner-up's cost over the leader's, less 1
  Basis basis = Basis::kMeasured;
};

struct DecodeAnswer {
  std::string model;
  int64_t batch = 0;
  int64_t context = 0;
  std::optional<int64_t> steps;  // where there are more than kDefaultSteps
  std::vector<ArmSummary> arms;
  Contest for_one_user;                      // by the time per token
  Contest per_gpu;                           // by tokens a second for each GPU
  std::optional<double> break_even_seconds;  // of one all-reduce; not positive if even a free one would lose
  size_t single_arm = 0;                     // the places in `arms` of the two that break even
  size_t parallel_arm = 0;
  std::string sentence;
  std::vector<Gain> gains;
};

/// One answer for each model, batch, context and `steps`. The answers point into `run`.
std::vector<DecodeAnswer> answer_decode(const Run& run);

}  // namespace rankbench
