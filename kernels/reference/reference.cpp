#include "kernels/reference/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rankbench::reference {

Dot dot(std::span<const double> weights, std::span<const double> inputs) {
  Dot sum;
  for (size_t i = 0; i < weights.size(); ++i) {
    sum.value += weights[i] * inputs[i];
    sum.magnitude += std::abs(weights[i] * inputs[i]);
    sum.squares += weights[i] * inputs[i] * weights[i] * inputs[i];
  }
  return sum;
}

std::vector<double> decode_row(Format format, const void* blocks, int cols) {
  return format.visit([&]<class F>(F) {
    std::vector<typename F::Block> row(cols / F::kBlockCols);
    std::memcpy(row.data(), blocks, row.size() * sizeof row[0]);
    std::vector<double> weights(cols);
    for (int col = 0; col < cols; ++col) weights[col] = F::weight(row[col / F::kBlockCols], col % F::kBlockCols);
    return weights;
  });
}

FileRow::FileRow(Format row_format, const Synthetic& source, int64_t row, int row_cols, bool scaled)
    : format(row_format), cols(row_cols), blocks(format.row_bytes(cols)) {
  format.visit([&]<class F>(F) {
    std::vector<typename F::Block> made(cols / F::kBlockCols);
    scale = synthesize_row<F>(source, row, cols, scaled, made.data());
    std::memcpy(blocks.data(), made.data(), made.size() * sizeof made[0]);
  });
}

std::vector<double> FileRow::values() const {
  std::vector<double> weights = decode_row(format, blocks.data(), cols);
  for (double& weight : weights) weight *= scale;
  return weights;
}

std::vector<double> rms_norm(std::span<const double> values, std::span<const double> gain, double epsilon) {
  const double root = std::sqrt(dot(values, values).value / static_cast<double>(values.size()) + epsilon);
  std::vector<double> normed(values.size());
  for (size_t i = 0; i < values.size(); ++i) normed[i] = values[i] / root * gain[i];
  return normed;
}

double activate(Activation activation, double gate, double up) {
  const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
  if (activation == Activation::kSwiGlu) return gate * sigmoid(gate) * up;
  const double limited = std::min(gate, 7.0);
  return limited * sigmoid(1.702 * limited) * (std::clamp(up, -7.0, 7.0) + 1);
}

std::vector<double> softmax(std::vector<double> logits) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  for (double& logit : logits) logit = std::exp(logit - largest);
  const double sum = std::accumulate(logits.begin(), logits.end(), 0.0);
  for (double& logit : logits) logit /= sum;
  return logits;
}

std::vector<int> top_k(std::span<const double> values, int k) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int left, int right) { return values[left] > values[right]; });
  order.resize(k);
  return order;
}

bool is_top_k(std::span<const int> ids, std::span<const double> values, double tolerance) {
  const std::vector<int> best = top_k(values, static_cast<int>(ids.size()));
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    const int id = ids[slot];
    if (id < 0 || id >= std::ssize(values) || std::count(ids.begin(), ids.end(), id) > 1) return false;
    if (!(std::abs(values[id] - values[best[slot]]) <= tolerance)) return false;
  }
  return true;
}

std::vector<int64_t> sample_indices(int64_t size, int64_t most, uint64_t key) {
  const int64_t count = std::min(size, most);
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * size / count;
    indices[i] = first + static_cast<int64_t>(random_bits(key, i) % ((i + 1) * size / count - first));
  }
  indices.front() = 0;
  indices.back() = size - 1;
  return indices;
}

}  // namespace rankbench::reference
