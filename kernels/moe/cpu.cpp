#include <algorithm>

#include "kernels/moe/moe.hpp"

namespace rankbench::cpu {

std::vector<float> choose_experts(const Router& router, int64_t token) {
  const float* logits = router.logits + token * router.logit_pitch();
  const int slots = router.routed_slots();
  std::vector<uint64_t> ranking(router.routed_experts());
  for (int expert = 0; expert < std::ssize(ranking); ++expert) ranking[expert] = rank_candidate(logits[expert], expert);
  std::partial_sort(ranking.begin(), ranking.begin() + slots, ranking.end(), std::greater<>());

  const auto share = [&](int slot) {
    return std::exp(logits[candidate_index(ranking[slot])] - logits[candidate_index(ranking[0])]);
  };
  float total = 0;
  for (int slot = 0; slot < (router.renormalise ? slots : router.routed_experts()); ++slot) total += share(slot);
  std::vector<float> weights(router.top_k);
  for (int slot = 0; slot < router.top_k; ++slot) {
    const int32_t expert = slot < slots ? candidate_index(ranking[slot]) : router.experts - 1;
    router.choices[token * router.top_k + slot] = expert;
    if (router.times_chosen != nullptr) ++router.times_chosen[expert];
    weights[slot] = slot < slots ? share(slot) / total : gated<false>(1, logits[expert]);
    if (router.expert_scales != nullptr) weights[slot] *= bf16_to_float(router.expert_scales[expert]);
  }
  return weights;
}

Launch prepare(Cores /*cores*/, const Route& op) {
  return [op] { std::ranges::copy(choose_experts(op.router, 0), op.router.weights); };
}

}  // namespace rankbench::cpu
