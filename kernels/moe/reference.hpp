// Routing and gating in fp64.
#pragma once

#include <algorithm>
#include <numbers>
#include <numeric>

#include "kernels/formats/reference.hpp"
#include "kernels/moe/moe.hpp"

namespace rankbench::reference {

inline double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

inline double activate(Activation activation, double gate, double up) {
  if (activation == Activation::kSwiGlu) return gate * sigmoid(gate) * up;
  if (activation == Activation::kGeGlu)
    return gate / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3)))) * up;
  const double limited = std::min(gate, 7.0);
  return limited * sigmoid(1.702 * limited) * (std::clamp(up, -7.0, 7.0) + 1);
}

/// The indices of the `k` largest values, largest first.
inline std::vector<int> top_k(std::span<const double> values, int k) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int left, int right) { return values[left] > values[right]; });
  order.resize(k);
  return order;
}

/// Whether `ids` are distinct and a top-k of `values`, when values within `tolerance` count as equal.
inline bool is_top_k(std::span<const int> ids, std::span<const double> values, double tolerance) {
  const std::vector<int> best = top_k(values, static_cast<int>(ids.size()));
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    const int id = ids[slot];
    if (id < 0 || id >= std::ssize(values) || std::count(ids.begin(), ids.end(), id) > 1) return false;
    if (!(std::abs(values[id] - values[best[slot]]) <= tolerance)) return false;
  }
  return true;
}

/// The weights of the chosen experts.
inline std::vector<double> expert_weights(const std::vector<double>& logits, const std::vector<int>& experts,
                                          bool renormalise) {
  const std::vector<double> all = renormalise ? logits : softmax(logits);
  const std::vector<double> chosen = each_of(experts, [&](int expert) { return all.at(expert); });
  return renormalise ? softmax(chosen) : chosen;
}

}  // namespace rankbench::reference
