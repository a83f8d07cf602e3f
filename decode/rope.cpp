#include "decode/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace rankbench {

std::vector<double> Rope::frequencies(int head_dim) const {
  std::vector<double> result;
  for (int pair = 0; pair < head_dim / 2; ++pair) {
    const double frequency = std::pow(theta, -2.0 * pair / head_dim);
    const double turns = original_context * frequency / (2 * std::numbers::pi);
    // YaRN blends linearly in the pair's index, which is the logarithm of its turns; Llama 3 in the turns themselves.
    const double kept = scaling == RopeScaling::kYarn ? std::log(turns / few_turns) / std::log(many_turns / few_turns)
                                                      : (turns - few_turns) / (many_turns - few_turns);
    result.push_back(std::lerp(frequency / factor, frequency, std::clamp(kept, 0.0, 1.0)));
  }
  return result;
}

double Rope::amplitude() const { return scaling == RopeScaling::kYarn ? 0.1 * std::log(factor) + 1 : 1; }

std::vector<float> Rope::table(int head_dim, int positions) const {
  const std::vector<double> rates = frequencies(head_dim);
  const double size = amplitude();
  std::vector<float> result;
  result.reserve(static_cast<size_t>(positions) * head_dim);
  for (int position = 0; position < positions; ++position) {
    for (const double rate : rates) result.push_back(static_cast<float>(size * std::cos(rate * position)));
    for (const double rate : rates) result.push_back(static_cast<float>(size * std::sin(rate * position)));
  }
  return result;
}

}  // namespace rankbench
