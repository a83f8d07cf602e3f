#include "results/schema/verdict.hpp"

#include <array>

namespace rankbench {

const char* name_of(Outcome outcome) {
  if (outcome == Outcome::kPass) return "pass";
  return outcome == Outcome::kFail ? "fail" : "incomplete";
}

const char* name_of(Scope scope) {
  return std::array{"gpu", "gpu-pairs", "node", "rails", "node-pairs", "job"}.at(static_cast<size_t>(scope));
}

const char* name_of(Culprit culprit) {
  return std::array{"gpu", "node", "link", "fleet"}.at(static_cast<size_t>(culprit));
}

std::vector<Scope> all_scopes() {
  return {Scope::kGpu, Scope::kGpuPairs, Scope::kNode, Scope::kRails, Scope::kNodePairs, Scope::kJob};
}

}  // namespace rankbench
