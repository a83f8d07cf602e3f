#include "decode/blocks/step_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "decode/blocks/reference_model.hpp"

namespace rankbench {
namespace {

using reference::column_of;
using reference::Vector;

constexpr int kSampledRows = 256;

template <class T>
Vector pick(const std::vector<T>& values, const std::vector<int64_t>& indices, int64_t first = 0) {
  Vector picked;
  for (const int64_t index : indices) picked.push_back(values.at(first + index));
  return picked;
}

Vector values_of(const std::vector<reference::Dot>& dots) {
  Vector values;
  for (const reference::Dot& dot : dots) values.push_back(dot.value);
  return values;
}

/// One token in one layer.
class LayerCheck {
 public:
  LayerCheck(const ShardState& state, const LayerTensors& tensors, int layer, const StepTrace& trace,
             const TokenTrace& token, Comparison& comparison)
      : state_(state),
        model_(state.spec.model),
        tensors_(tensors),
        layer_(layer),
        trace_(trace),
        token_(token),
        seen_(token.layers.at(layer)),
        comparison_(comparison) {}

  void run(const Group& shards) {
    compare_all_reduce("attention's all-reduce", shards, seen_.attention);
    compare_all_reduce("MLP's all-reduce", shards, seen_.mlp);
    comparison_.require(seen_.mlp.before == seen_.attention.after, named("router changed the stream"));
    compare_projection("QKV", tensors_.qkv, inputs(tensors_.qkv, seen_.attention.before, tensors_.attention_gain),
                       seen_.qkv);
    compare_attention();
    const std::vector<int64_t> rows = rows_of(model_.hidden);
    compare_partial(
        "stream after attention", seen_.attention, rows,
        values_of(reference::project(tensors_.output, 0, inputs(tensors_.output, seen_.attended, {}), rows)));
    if (!model_.has_experts()) return compare_mlp({0}, {1});
    compare_projection("router", tensors_.router, inputs(tensors_.router, seen_.mlp.before, tensors_.mlp_gain),
                       seen_.router_logits);
    const bool routed =
        std::ssize(seen_.experts) == model_.top_k && reference::is_top_k(seen_.experts, seen_.router_logits, 0);
    comparison_.require(routed, named("router chose the wrong experts"));
    if (routed)
      compare_mlp(seen_.experts, reference::expert_weights(seen_.router_logits, seen_.experts, model_.renormalise));
  }

 private:
  [[nodiscard]] std::string named(const std::string& what) const {
    return fmt::format("layer {}'s {} (sequence {}, position {})", layer_, what, token_.sequence, token_.position);
  }

  [[nodiscard]] std::vector<int64_t> rows_of(int64_t count) const {
    return reference::sample_indices(count, &token_ == &trace_.tokens.back() ? count : kSampledRows,
                                     state_.spec.seed + token_.index);
  }

  [[nodiscard]] Vector inputs(const LinearTensors& linear, const Vector& values, const Tensor& gain) const {
    return reference::matrix_inputs(values, column_of(gain), model_.norm_epsilon,
                                    trace_.fp8_inputs && linear.weights.format == kFp8);
  }

  void compare_projection(const char* what, const LinearTensors& linear, const Vector& input, const Vector& actual) {
    const std::vector<int64_t> rows = rows_of(linear.weights.rows);
    comparison_.add_vector(named(what), pick(actual, rows), values_of(reference::project(linear, 0, input, rows)));
  }

  void compare_partial(const char* what, const StreamTrace& stream, const std::vector<int64_t>& rows, Vector expected) {
    for (size_t i = 0; state_.spec.shard.leads() && i < rows.size(); ++i) expected[i] += stream.before[rows[i]];
    compare_unless_zero(what, pick(stream.partial, rows), expected);
  }

  /// A shard that is all padding must give exactly nothing.
  void compare_unless_zero(const char* what, const Vector& actual, const Vector& expected) {
    if (actual != expected) comparison_.add_vector(named(what), actual, expected);
  }

  void compare_all_reduce(const char* what, const Group& shards, const StreamTrace& stream) {
    Vector sum(stream.partial.size());
    for (const std::string& bytes : shards.all_gather(to_bytes(stream.partial))) {
      const Vector term = from_bytes<double>(bytes);
      std::transform(term.begin(), term.end(), sum.begin(), sum.begin(), std::plus<>());
    }
    compare_unless_zero(what, stream.after, sum);
  }

  void compare_attention() {
    const Shard& shard = state_.spec.shard;
    const int64_t dim = model_.head_dim;
    const int group = shard.heads.count / shard.kv_heads.count;
    const Vector query_gain = column_of(tensors_.query_gain);
    const Vector sinks = column_of(tensors_.sinks);
    Vector expected;
    for (int kv_head = 0; kv_head < shard.kv_heads.count; ++kv_head) {
      const CachedHead cache = state_.cache.download(layer_, token_.sequence, kv_head, token_.position + 1);
      const int key = shard.heads.count + kv_head;
      comparison_.add_vector(
          named("cached key"), widen(std::vector(cache.keys.end() - dim, cache.keys.end())),
          reference::turned_head(state_.spec, seen_.qkv, key, column_of(tensors_.key_gain), token_.position));
      comparison_.add_vector(named("cached value"), widen(std::vector(cache.values.end() - dim, cache.values.end())),
                             std::span(seen_.qkv).subspan((key + shard.kv_heads.count) * dim, dim));
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        const Vector query = reference::turned_head(state_.spec, seen_.qkv, head, query_gain, token_.position);
        const Vector sum = reference::attend(query, cache, model_.window_of(layer_),
                                             sinks.empty() ? std::nullopt : std::optional(sinks[head]));
        expected.insert(expected.end(), sum.begin(), sum.end());
      }
    }
    comparison_.add_vector(named("attention"), seen_.attended, expected);
  }

  void compare_mlp(const std::vector<int>& experts, const Vector& weights) {
    const int64_t width = state_.spec.shard.mlp_width;
    const Vector input = inputs(tensors_.gate_up, seen_.mlp.before, tensors_.mlp_gain);
    const std::vector<int64_t> columns = rows_of(width);
    const std::vector<int64_t> rows = rows_of(model_.hidden);
    std::vector<int64_t> pairs;
    for (const int64_t column : columns) pairs.insert(pairs.end(), {2 * column, 2 * column + 1});

    Vector sum(rows.size());
    for (int64_t slot = 0; slot < std::ssize(experts); ++slot) {
      const Vector gate_up = values_of(reference::project(tensors_.gate_up, experts[slot], input, pairs));
      Vector expected;
      for (size_t i = 0; i < pairs.size(); i += 2)
        expected.push_back(reference::activate(model_.activation, gate_up[i], gate_up[i + 1]));
      compare_unless_zero("activations", pick(seen_.activations, columns, slot * width), expected);
      const Vector activations(seen_.activations.begin() + slot * width,
                               seen_.activations.begin() + (slot + 1) * width);
      const Vector down =
          values_of(reference::project(tensors_.down, experts[slot], inputs(tensors_.down, activations, {}), rows));
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += weights[slot] * down[i];
    }
    compare_partial("stream after the MLP", seen_.mlp, rows, sum);
  }

  const ShardState& state_;
  const Model& model_;
  const LayerTensors& tensors_;
  int layer_;
  const StepTrace& trace_;
  const TokenTrace& token_;
  const LayerTrace& seen_;
  Comparison& comparison_;
};

/// Of the followed tokens that end their sequences.
Check check_logits(const DecodeSpec& spec, const ModelTensors& tensors, const StepTrace& trace) {
  Comparison comparison("fp64", reference::kDotBound);
  const Slice vocabulary = spec.shard.vocabulary;
  const Vector gain = column_of(tensors.final_gain);
  for (const TokenTrace& token : trace.tokens) {
    if (token.position != trace.tokens.back().position) continue;
    const std::vector<int64_t> rows =
        reference::sample_indices(vocabulary.count, kSampledRows, spec.seed + token.index);
    const Vector input = reference::matrix_inputs(token.layers.back().mlp.after, gain, spec.model.norm_epsilon, false);
    const std::vector<reference::Dot> expected = reference::project({tensors.head, {}}, 0, input, rows);
    const Vector actual = pick(trace.logits, rows, int64_t{token.sequence} * vocabulary.count);
    for (size_t i = 0; i < rows.size(); ++i) {
      comparison.add("logit", vocabulary.first + rows[i], actual[i], expected[i].value, expected[i].magnitude);
    }
  }
  return comparison.result();
}

void compare_next_tokens(const DecodeSpec& spec, const Group& shards, const StepTrace& trace, Comparison& comparison) {
  for (int sequence = 0; sequence < spec.batch; ++sequence) {
    const std::vector<float> logits = gather_logits(spec, shards, trace, sequence);
    comparison.require(std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); }),
                       "a logit is not finite");
    const auto best = std::max_element(logits.begin(), logits.end()) - logits.begin();
    comparison.require(trace.next_tokens.at(sequence) == best,
                       "the token fed back is not the one with the largest logit");
  }
  comparison.require(trace.next_position == trace.tokens.back().position + 1, "the position did not advance by one");
}

}  // namespace

std::vector<float> gather_logits(const DecodeSpec& spec, const Group& shards, const StepTrace& trace, int sequence) {
  const auto first = trace.logits.begin() + int64_t{sequence} * spec.shard.vocabulary.count;
  std::string bytes;
  for (const std::string& slice : shards.all_gather(to_bytes(std::vector(first, first + spec.shard.vocabulary.count))))
    bytes += slice;
  return from_bytes<float>(bytes);
}

Check check_step(const ShardState& state, const Group& shards, const StepTrace& trace) {
  const DecodeSpec& spec = state.spec;
  const ModelTensors tensors = tensors_of(spec);
  // A stage's result is rounded to BF16, and so is each sum of an all-reduce; the errors add at random. A prompt's
  // GEMMs also round their products, before the activation amplifies them.
  Comparison comparison("fp64-layers", reference::kBf16Rounding * std::sqrt(shards.size()) * (trace.is_prompt ? 2 : 1));
  const reference::TensorRows embedding(tensors.embedding);
  for (const TokenTrace& token : trace.tokens) {
    comparison.require(token.layers.front().attention.before == embedding.row(token.id), "the embedding is wrong");
    for (int layer = 0; layer < spec.model.layers; layer += std::max(1, spec.model.layers - 1)) {
      LayerCheck(state, tensors.layers[layer], layer, trace, token, comparison).run(shards);
    }
  }
  const Check head = check_logits(spec, tensors, trace);
  comparison.require(head.passed(), head.worst);
  compare_next_tokens(spec, shards, trace, comparison);
  return comparison.result();
}

}  // namespace rankbench
