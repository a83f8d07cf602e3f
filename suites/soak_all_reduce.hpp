#pragma once

#include "suites/digest_repeats.hpp"
#include "suites/suite.hpp"

namespace rankbench {

/// The soak's all-reduce. Its terms are whole numbers whose sums f32 holds exactly, so that every bit of every result
/// is known, whatever the order of additions.
class SoakAllReduce {
 public:
  SoakAllReduce(int64_t bytes, const Bench& bench, Team& team);

  /// Enqueues one.
  void launch();

  /// Whether all since the last call were right.
  [[nodiscard]] bool settle() { return tally_.settle(); }

 private:
  Array<float> terms_;
  Array<float> sums_;
  DigestTally tally_;
  Launch all_reduce_;
};

}  // namespace rankbench
