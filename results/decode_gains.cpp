// What precision gives and what more GPUs give, from pairs of arms that differ in one of the two alone.
#include "results/decode_answer.hpp"

namespace rankbench {
namespace {

/// "fp8+w8a8"
std::string recipe_of(const ArmSummary& arm) { return arm.arm.substr(arm.arm.find(':') + 1); }

}  // namespace

std::vector<Gain> gains_among(const std::vector<ArmSummary>& arms) {
  std::vector<Gain> gains;
  for (const Gain::Cause cause : {Gain::Cause::kPrecision, Gain::Cause::kGpus}) {
    for (const ArmSummary& to : arms) {
      const ArmSummary* from = nullptr;
      for (const ArmSummary& other : arms) {
        const bool is_plain_bf16 = other.gpus == to.gpus && recipe_of(other) == "bf16" && &other != &to;
        const bool has_fewer = recipe_of(other) == recipe_of(to) && other.gpus < (from != nullptr ? from : &to)->gpus;
        if (other.p50 && (cause == Gain::Cause::kPrecision ? is_plain_bf16 : has_fewer)) from = &other;
      }
      if (from == nullptr || !from->p50 || !to.p50) continue;
      gains.push_back(
          {cause, from->arm, to.arm, *from->p50 / *to.p50, to.basis != Basis::kMeasured ? to.basis : from->basis});
    }
  }
  return gains;
}

}  // namespace rankbench
