#include "suites/kernels/attention_problem.hpp"

#include <fmt/format.h>

#include "decode/engine/prefill.hpp"
#include "kernels/attention/reference.hpp"
#include "kernels/formats/reference.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

constexpr int kSampledGroups = 8;  // of a sequence's query heads that share a KV head
constexpr int kSampledPositions = 16;

// Relative to the norm of a head's output, which shrinks as the context grows: leaving out n of N positions moves it by
// about sqrt(n / N). Rounding the softmax's weights and the output to BF16 moves it by about a third of this.
constexpr double kBound = 2 * reference::kBf16Rounding;

using Vector = std::vector<double>;

Vector in_bf16(Vector values) {
  for (double& value : values) value = round_to_bf16(static_cast<float>(value));
  return values;
}

}  // namespace

Work AttentionShape::work() const {
  const int64_t inputs = int64_t{pass().tokens()} * (heads + 2 * kv_heads) * head_dim;
  const int64_t pairs = decodes ? capacity() : int64_t{context} * (context + 1) / 2;
  return {.bytes = cache_bytes() + 2 * inputs + 2 * out_values(),
          .flops = 4 * pairs * batch * heads * head_dim,
          .limit = decodes ? Limit::kMemory : Limit::kCompute};
}

AttentionProblem::AttentionProblem(Device& device, AttentionShape shape, int turns, uint64_t seed)
    : shape_(shape),
      turns_(turns),
      input_source_(random_values(seed, "qkv", (shape.heads + 2 * shape.kv_heads) * shape.head_dim)),
      cache_source_(random_values(seed, "cache", shape.head_dim)),
      angles_(Rope{}.table(shape.head_dim, shape.capacity())),
      inputs_(synthetic_array<Bf16Bits>(device, kBf16, input_source_, shape.pass().tokens(),
                                        static_cast<int>(input_source_.global_cols))),
      rotation_(device, angles_),
      cursors_(device, PromptPass{{0, shape.cached()}, shape.pass()}.cursors()),
      caches_(device, 2 * shape.cache_values() * turns),
      outputs_(device, shape.out_values() * turns) {
  if (!shape.decodes) return;
  // The new position stays NaN.
  for (int64_t head = 0; head < 2 * shape.batch * shape.kv_heads; ++head) {
    const int64_t first_row = head * shape.capacity();
    device.run(Synthesize{kBf16, cache_source_, first_row, shape.cached(), shape.head_dim,
                          caches_.data() + first_row * shape.head_dim});
  }
  for (int turn = 1; turn < turns; ++turn) device.copy(operation(turn).keys.codes, caches_.data(), shape.cache_bytes());
}

Attention AttentionProblem::operation(int turn) const {
  Bf16Bits* keys = caches_.data() + 2 * shape_.cache_values() * turn;
  return {.pass = shape_.pass(),
          .heads = shape_.heads,
          .kv_heads = shape_.kv_heads,
          .head_dim = shape_.head_dim,
          .capacity = shape_.capacity(),
          .qkv = inputs_.data(),
          .rotation = rotation_.data(),
          .keys = {keys},
          .values = {keys + shape_.cache_values()},
          .cursors = cursors_.data(),
          .out = outputs_.data() + shape_.out_values() * turn};
}

Vector AttentionProblem::input_head(int sequence, int position, int head) const {
  const SyntheticRow token =
      input_source_.row(int64_t{sequence} * shape_.pass().positions + position - shape_.cached());
  Vector values(shape_.head_dim);
  for (int i = 0; i < shape_.head_dim; ++i) values[i] = token.value(head * shape_.head_dim + i);
  return in_bf16(std::move(values));
}

Vector AttentionProblem::rotated(Vector head, int position) const {
  const float* angles = &angles_[int64_t{position} * shape_.head_dim];
  for (int i = 0, j = shape_.head_dim / 2; j < shape_.head_dim; ++i, ++j) {
    const double first = head[i];
    head[i] = first * angles[i] - head[j] * angles[j];
    head[j] = head[j] * angles[i] + first * angles[j];
  }
  return head;
}

/// Made again from the seed, so that a kernel that damaged the cache would not be believed.
Vector AttentionProblem::expected_cache(int sequence, int kv_head, bool of_values) const {
  const int64_t head = ((of_values ? shape_.batch : 0) + sequence) * shape_.kv_heads + kv_head;
  Vector cache;
  cache.reserve(int64_t{shape_.capacity()} * shape_.head_dim);
  for (int position = 0; position < shape_.cached(); ++position) {
    const SyntheticRow row = cache_source_.row(head * shape_.capacity() + position);
    for (int i = 0; i < shape_.head_dim; ++i) cache.push_back(row.value(i));
  }
  for (int position = shape_.cached(); position < shape_.capacity(); ++position) {
    Vector added = input_head(sequence, position, shape_.heads + (of_values ? shape_.kv_heads : 0) + kv_head);
    if (!of_values) added = rotated(std::move(added), position);
    cache.insert(cache.end(), added.begin(), added.end());
  }
  return in_bf16(std::move(cache));
}

void AttentionProblem::compare_group(int sequence, int kv_head, const std::vector<Bf16Bits>& outputs,
                                     Comparison& comparison) const {
  const int dim = shape_.head_dim;
  const int group = shape_.heads / shape_.kv_heads;
  const Vector keys = expected_cache(sequence, kv_head, false);
  const Vector values = expected_cache(sequence, kv_head, true);
  const uint64_t key = random_bits(input_source_.key, sequence * shape_.kv_heads + kv_head);
  for (const int64_t index : reference::sample_indices(shape_.pass().positions, kSampledPositions, key)) {
    const int position = shape_.cached() + static_cast<int>(index);
    const std::string where = fmt::format("sequence {}, position {}", sequence, position);
    for (const Vector* cache : {&keys, &values}) {
      const int64_t place =
          operation(0).cache_offset(sequence, kv_head, position) + (cache == &keys ? 0 : shape_.cache_values());
      comparison.add_vector(fmt::format("{}: the cache of KV head {}", where, kv_head),
                            widen(caches_.download(place, dim)),
                            std::span(*cache).subspan(int64_t{position} * dim, dim));
    }
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      const size_t seen = int64_t{position + 1} * dim;
      const Vector expected = reference::attend(rotated(input_head(sequence, position, head), position),
                                                std::span(keys).first(seen), std::span(values).first(seen));
      const std::string what = fmt::format("{}: head {}", where, head);
      const int64_t place = ((sequence * shape_.pass().positions + index) * shape_.heads + head) * dim;
      for (int turn = 0; turn < turns_; ++turn) {
        const auto first = outputs.begin() + turn * shape_.out_values() + place;
        comparison.add_vector(what, widen(std::vector(first, first + dim)), expected);
      }
    }
  }
}

Check AttentionProblem::compare() const {
  const std::vector<Bf16Bits> outputs = outputs_.download();
  Comparison comparison("fp64", kBound);
  for (const int64_t group :
       reference::sample_indices(shape_.batch * shape_.kv_heads, kSampledGroups, cache_source_.key)) {
    compare_group(static_cast<int>(group / shape_.kv_heads), static_cast<int>(group % shape_.kv_heads), outputs,
                  comparison);
  }
  require_finite(comparison, outputs);
  return comparison.result();
}

}  // namespace rankbench
