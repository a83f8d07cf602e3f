#pragma once

#include "decode/engine/generation_files.hpp"
#include "results/schema/run.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

struct GenerateRequest {
  Model model;
  std::vector<Prompt> prompts;
  std::vector<int32_t> stop_tokens;
  int most_tokens = 0;
};

/// Answers the prompts in one arm. They are dealt out to every group of the arm's size, a round at a time, and after
/// each round `save` gets its lines on rank 0. The first round with a failure is the last. Every rank must call.
Outcome generate_replies(const GenerateRequest& request, const Arm& arm, Bench& bench,
                         const std::function<void(const std::string& lines)>& save);

}  // namespace rankbench
