#include "decode/model/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace rankbench {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// YaRN blends linearly in the pair's index.
double yarn_share_kept(const Rope& rope, int dim, int pair) {
  const auto pair_that_turns = [&](double turns) {
    return dim * std::log(rope.original_context / (turns * kTurn)) / (2 * std::log(rope.theta));
  };
  const double fast = pair_that_turns(rope.many_turns);
  const double slow = pair_that_turns(rope.few_turns);
  const double first = std::max(rope.whole_pairs ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.whole_pairs ? std::ceil(slow) : slow, dim - 1.0);
  return 1 - (pair - first) / (last == first ? 1e-3 : last - first);
}

double frequency_of(const Rope& rope, int dim, int pair, int length) {
  const double plain = std::pow(rope.theta, -2.0 * pair / dim);
  const auto blend = [&](double kept) { return std::lerp(plain / rope.factor, plain, std::clamp(kept, 0.0, 1.0)); };
  switch (rope.scaling) {
    case RopeScaling::kYarn:
      return blend(yarn_share_kept(rope, dim, pair));
    case RopeScaling::kLlama3:
      return blend((rope.original_context * plain / kTurn - rope.few_turns) / (rope.many_turns - rope.few_turns));
    case RopeScaling::kLongRope:
      return plain / (length > rope.original_context ? rope.long_factors : rope.short_factors).at(pair);
    case RopeScaling::kDynamic: {
      const double stretch = rope.factor * std::max(1.0, 1.0 * length / rope.original_context) - (rope.factor - 1);
      return plain * std::pow(stretch, -2.0 * pair / (dim - 2));
    }
    default:
      return plain / rope.factor;
  }
}

}  // namespace

double yarn_amplitude(double factor, double strength) { return factor > 1 ? 0.1 * strength * std::log(factor) + 1 : 1; }

std::vector<double> Rope::frequencies(int head_dim, int length) const {
  std::vector<double> result(head_dim / 2 - still_pairs);
  for (int pair = 0; pair < std::ssize(result); ++pair)
    result[pair] = frequency_of(*this, is_proportional ? head_dim : head_dim - 2 * still_pairs, pair, length);
  return result;
}

std::vector<float> Rope::table(int head_dim, int length) const {
  const std::vector<double> rates = frequencies(head_dim, length);
  std::vector<float> result;
  result.reserve(static_cast<size_t>(length) * head_dim);
  for (int position = 0; position < length; ++position) {
    for (const double rate : rates) result.push_back(static_cast<float>(amplitude * std::cos(rate * position)));
    result.insert(result.end(), still_pairs, 1);
    for (const double rate : rates) result.push_back(static_cast<float>(amplitude * std::sin(rate * position)));
    result.insert(result.end(), still_pairs, 0);
  }
  return result;
}

}  // namespace rankbench
