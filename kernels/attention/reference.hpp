// Attention in fp64.
#pragma once

#include <algorithm>
#include <optional>

#include "kernels/attention/attention.hpp"
#include "kernels/formats/reference.hpp"

namespace rankbench::reference {

/// One query's output over keys and values that lie as [position][head_dim]. The query is rounded to BF16.
inline std::vector<double> attend(std::vector<double> query, std::span<const double> keys,
                                  std::span<const double> values, std::optional<double> sink = {}) {
  const size_t dim = query.size();
  for (double& value : query) value = round_to_bf16(static_cast<float>(value)) / std::sqrt(dim);
  std::vector<double> scores;
  for (size_t first = 0; first < keys.size(); first += dim)
    scores.push_back(dot(query, keys.subspan(first, dim)).value);
  if (sink) scores.push_back(*sink);
  const std::vector<double> shares = softmax(scores);
  std::vector<double> sum(dim);
  for (size_t i = 0; i < values.size(); ++i) sum[i % dim] += shares[i / dim] * values[i];
  return sum;
}

/// What the cache holds for a value.
inline double as_cached(const KvCache& cache, double value) {
  return double{cache.encode(round_to_bf16(static_cast<float>(value)))} * cache.scale;
}

/// The same for a head that was computed, and not only copied. Where a value lies so near the middle of two E4M3 codes
/// that rounding decides between them, it is the one in `actual`.
inline std::vector<double> as_cached(const KvCache& cache, std::vector<double> head, std::span<const double> actual) {
  if (!cache.in_fp8) return head;
  const double slack = 0x1p-18 * std::sqrt(dot(head, head).value);
  for (size_t i = 0; i < head.size(); ++i) {
    const double low = as_cached(cache, head[i] - slack);
    const double high = as_cached(cache, head[i] + slack);
    head[i] = std::abs(actual[i] - low) < std::abs(actual[i] - high) ? low : high;
  }
  return head;
}

/// The values that the device's cache holds for one head, from position `first` up to `end`.
inline std::vector<double> cached_positions(Device& device, const Attention& op, const KvCache& cache, int sequence,
                                            int kv_head, int first, int end) {
  std::vector<double> values;
  for (int position = first; position < end;) {
    const int count = std::min(end - position, op.slots() - position % op.slots());
    std::vector<uint8_t> codes(int64_t{count} * op.head_dim * cache.code_bytes());
    const int64_t offset = op.cache_offset(sequence, kv_head, position) * cache.code_bytes();
    device.copy(codes.data(), static_cast<uint8_t*>(cache.codes) + offset, std::ssize(codes));
    for (const double code : decode_row(cache.in_fp8 ? kFp8 : kBf16, codes.data(), count * op.head_dim))
      values.push_back(code * cache.scale);
    position += count;
  }
  return values;
}

}  // namespace rankbench::reference
