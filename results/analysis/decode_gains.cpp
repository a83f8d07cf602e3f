// What precision gives and what more GPUs give, from pairs of arms that differ in one of the two alone.
#include "results/analysis/decode_answer.hpp"

namespace rankbench {
namespace {

constexpr std::string_view kNccl = "+nccl";

/// "fp8+w8a8", whichever the all-reduce.
std::string recipe_of(const ArmSummary& arm) {
  std::string recipe = arm.arm.substr(arm.arm.find(':') + 1);
  if (recipe.ends_with(kNccl)) recipe.resize(recipe.size() - kNccl.size());
  return recipe;
}

bool sum_alike(const ArmSummary& first, const ArmSummary& second) {
  return first.gpus == 1 || first.arm.ends_with(kNccl) == second.arm.ends_with(kNccl);
}

}  // namespace

std::vector<Gain> gains_among(const std::vector<ArmSummary>& arms) {
  std::vector<Gain> gains;
  for (const Gain::Cause cause : {Gain::Cause::kPrecision, Gain::Cause::kGpus}) {
    for (const ArmSummary& to : arms) {
      const ArmSummary* from = nullptr;
      for (const ArmSummary& other : arms) {
        const bool is_plain_bf16 = other.gpus == to.gpus && recipe_of(other) == "bf16" && &other != &to;
        const bool has_fewer = recipe_of(other) == recipe_of(to) && other.gpus < (from != nullptr ? from : &to)->gpus;
        if (other.p50 && sum_alike(other, to) && (cause == Gain::Cause::kPrecision ? is_plain_bf16 : has_fewer))
          from = &other;
      }
      if (from == nullptr || !from->p50 || !to.p50) continue;
      gains.push_back(
          {cause, from->arm, to.arm, *from->p50 / *to.p50, to.basis != Basis::kMeasured ? to.basis : from->basis});
    }
  }
  return gains;
}

}  // namespace rankbench
