#include "decode/blocks/step_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/weights/quantise.hpp"

namespace rankbench::reference {

TensorRows::TensorRows(const Tensor& tensor, int which)
    : format_(tensor.format), cols_(tensor.cols), parts_(tensor.parts(which)) {}

Vector TensorRows::row(int64_t index) const {
  std::vector<uint8_t> blocks(format_.row_bytes(cols_));
  float scale = 1;
  for (const WeightPart& part : parts_) {
    const int64_t offset = index - part.first_row;
    if (offset < 0 || offset % part.row_step != 0 || offset / part.row_step >= part.rows) continue;
    scale = quantise_row(format_, part, offset / part.row_step, blocks.data());
  }
  Vector weights = decode_row(format_, blocks.data(), cols_);
  for (double& weight : weights) weight *= scale;
  return weights;
}

Vector column_of(const Tensor& tensor, int which) {
  if (tensor.empty()) return {};
  const TensorRows rows(tensor, which);
  Vector column;
  for (int row = 0; row < tensor.rows; ++row) std::ranges::copy(rows.row(row), std::back_inserter(column));
  return column;
}

std::vector<Dot> project(const LinearTensors& linear, int which, const Vector& inputs,
                         const std::vector<int64_t>& rows) {
  const TensorRows weights(linear.weights, which);
  const Vector bias = column_of(linear.bias, which);
  std::vector<Dot> outputs(rows.size());
#pragma omp parallel for if (rows.size() * inputs.size() > 1000000)
  for (size_t i = 0; i < rows.size(); ++i) {
    outputs[i] = dot(weights.row(rows[i]), inputs);
    if (!bias.empty()) outputs[i].value += bias[rows[i]];
  }
  return outputs;
}

}  // namespace rankbench::reference

namespace rankbench {
namespace {

using reference::column_of;
using reference::Vector;

constexpr int kSampledRows = 256;

template <class T>
Vector pick(const std::vector<T>& values, const std::vector<int64_t>& indices, int64_t first = 0) {
  return each_of(indices, [&](int64_t index) { return double{values.at(first + index)}; });
}

Check check_logits(const DecodeSpec& spec, const EndTensors& tensors, const StepTrace& trace) {
  Comparison comparison("fp64", reference::kDotBound);
  const Slice vocabulary = spec.shard.vocabulary;
  const Vector gain = column_of(tensors.final_gain);
  for (const TokenTrace& token : trace.tokens) {
    if (!token.has_logits) continue;
    const std::vector<int64_t> rows =
        reference::sample_indices(vocabulary.count, kSampledRows, spec.seed + token.index);
    const Vector input = reference::matrix_inputs(token.blocks.back().after, gain, spec.model.norm_epsilon, false);
    const std::vector<reference::Dot> expected = reference::project({tensors.head, {}}, 0, input, rows);
    const Vector actual = pick(trace.logits, rows, int64_t{token.sequence} * vocabulary.count);
    for (size_t i = 0; i < rows.size(); ++i) {
      const double cap = spec.model.logit_cap;
      comparison.add("logit", vocabulary.first + rows[i], actual[i],
                     cap > 0 ? cap * std::tanh(expected[i].value / cap) : expected[i].value, expected[i].magnitude);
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
  for (const TokenTrace& token : trace.tokens) {
    comparison.require(!token.has_logits || trace.next_positions.at(token.sequence) == token.position + 1,
                       "the position did not advance by one");
  }
}

}  // namespace

std::vector<int64_t> BlockCheck::rows_of(int64_t count) const {
  return reference::sample_indices(count, &token == &trace_.tokens.back() ? count : kSampledRows,
                                   shard_.spec.seed + token.index);
}

Vector BlockCheck::product(const LinearTensors& matrix, int which, const Vector& values, const Tensor& gain,
                           const std::vector<int64_t>& rows) const {
  const Vector inputs = reference::matrix_inputs(values, column_of(gain), shard_.spec.model.norm_epsilon,
                                                 trace_.fp8_inputs && matrix.weights.format == kFp8);
  return each_of(reference::project(matrix, which, inputs, rows), &reference::Dot::value);
}

std::string BlockCheck::named(const std::string& what) const {
  return fmt::format("layer {}'s {} (sequence {}, position {})", shard_.blocks[block_]->layer, what, token.sequence,
                     token.position);
}

void BlockCheck::compare(const std::string& what, std::span<const double> actual, std::span<const double> expected,
                         const std::vector<int64_t>& rows) {
  Vector picked(actual.begin(), actual.end());
  if (!rows.empty()) picked = pick(picked, rows);
  // A shard that is all padding must give exactly nothing, which has no relative error.
  if (!std::ranges::equal(picked, expected)) comparison_.add_vector(named(what), picked, expected);
}

void BlockCheck::compare_projection(const std::string& what, const LinearTensors& matrix, const Tensor& gain,
                                    const Vector& actual) {
  const std::vector<int64_t> rows = rows_of(matrix.weights.rows);
  compare(what, actual, product(matrix, 0, seen.before, gain, rows), rows);
}

void BlockCheck::compare_term(Vector term) {
  const std::vector<int64_t> rows = rows_of(shard_.spec.model.hidden);
  const bool has_stream = shard_.spec.shard.leads() && !shard_.spec.model.post_norms;
  for (size_t i = 0; has_stream && i < rows.size(); ++i) term[i] += seen.before[rows[i]];
  compare("stream after the " + shard_.blocks[block_]->name, seen.partial, term, rows);
}

void BlockCheck::compare_all_reduce(const Group& shards) {
  const std::string name = shard_.blocks[block_]->name + "'s all-reduce";
  compare(name, seen.summed, shards.sum_each(seen.partial));
  require(seen.after == (shard_.spec.model.post_norms ? seen.before : seen.summed), name + " left the wrong stream");
}

std::vector<float> gather_logits(const DecodeSpec& spec, const Group& shards, const StepTrace& trace, int sequence) {
  const auto first = trace.logits.begin() + int64_t{sequence} * spec.shard.vocabulary.count;
  std::string bytes;
  for (const std::string& slice : shards.all_gather(to_bytes(std::vector(first, first + spec.shard.vocabulary.count))))
    bytes += slice;
  return from_bytes<float>(bytes);
}

Check check_step(const ShardState& state, const Group& shards, const StepTrace& trace) {
  const DecodeSpec& spec = state.spec;

  // A stage's result is rounded to BF16, and so is each sum of an all-reduce; the errors add at random. A prompt's
  // GEMMs also round their products, before the activation amplifies them.
  Comparison comparison("fp64-layers", reference::kBf16Rounding * std::sqrt(shards.size()) * (trace.is_prompt ? 2 : 1));
  const reference::TensorRows embedding(state.ends.embedding);
  for (const TokenTrace& token : trace.tokens) {
    const auto scaled = [&](double value) {
      return double{round_to_bf16(static_cast<float>(value) * spec.model.embedding_scale)};
    };
    comparison.require(token.blocks.front().before == each_of(embedding.row(token.id), scaled),
                       "the embedding is wrong");
    for (const size_t index : state.blocks_to_check()) {
      const Block& block = *state.blocks[index];
      BlockCheck check(state, index, trace, token, comparison);
      if (block.has_all_reduce) check.compare_all_reduce(shards);
      check.require(index == 0 || check.seen.before == token.blocks[index - 1].after,
                    block.name + " changed the stream early");
      block.check(check);
    }
  }
  if (std::ranges::any_of(trace.tokens, &TokenTrace::has_logits)) {
    const Check head = check_logits(spec, state.ends, trace);
    comparison.require(head.passed(), head.worst);
  }
  compare_next_tokens(spec, shards, trace, comparison);
  return comparison.result();
}

}  // namespace rankbench
