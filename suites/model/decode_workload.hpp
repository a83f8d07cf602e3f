#pragma once

#include "decode/engine/logit_error.hpp"
#include "suites/model/arm_workload.hpp"

namespace rankbench {

/// BF16's logits, or the reason that there are none.
struct LogitBaseline {
  std::string arm;  // "TP1 BF16"
  LogitSample sample;
  std::string why_none;
};

/// One arm's decode steps, one sample a step.
std::unique_ptr<Workload> decode_workload(const ArmSetting& setting, const LogitBaseline& baseline, Bench& bench,
                                          Team& team);

/// The time from one arm's prompts to their first tokens.
std::unique_ptr<Workload> prefill_workload(const ArmSetting& setting, Bench& bench, Team& team);

/// Of a whole prefill, on one shard.
double prefill_flops(const DecodeSpec& spec);

}  // namespace rankbench
