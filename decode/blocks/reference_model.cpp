#include "decode/blocks/reference_model.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/formats/quantise.hpp"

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
  Vector column(tensor.rows);
  for (int row = 0; row < tensor.rows; ++row) column[row] = rows.row(row).front();
  return column;
}

Vector matrix_inputs(const Vector& values, const Vector& gain, double epsilon, bool in_fp8) {
  Vector inputs = values;
  for (size_t i = 0; i < gain.size(); ++i) inputs[i] = round_to_bf16(static_cast<float>(values[i] * gain[i]));
  if (in_fp8) {
    uint32_t largest = 0;
    for (const double input : inputs) largest = std::max(largest, size_bits(static_cast<float>(input)));
    const float scale = e4m3_scale(largest);
    for (double& input : inputs)
      input = double{e4m3_to_float(float_to_e4m3(static_cast<float>(input) / scale))} * scale;
  }
  if (gain.empty()) return inputs;
  const double root = std::sqrt(dot(values, values).value / static_cast<double>(values.size()) + epsilon);
  for (double& input : inputs) input /= root;
  return inputs;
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

Vector turned_head(const DecodeSpec& spec, const Vector& qkv, int head, const Vector& gain, int position) {
  const Model& model = spec.model;
  const int64_t dim = model.head_dim;
  Vector turned(qkv.begin() + head * dim, qkv.begin() + (head + 1) * dim);
  if (!gain.empty()) turned = rms_norm(turned, gain, model.norm_epsilon);
  const Vector frequencies = model.rope.frequencies(model.head_dim, spec.capacity);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double cos = model.rope.amplitude * std::cos(frequencies[i] * position);
    const double sin = model.rope.amplitude * std::sin(frequencies[i] * position);
    const double first = turned[i];
    const double second = turned[i + dim / 2];
    turned[i] = first * cos - second * sin;
    turned[i + dim / 2] = second * cos + first * sin;
  }
  return turned;
}

Vector attend(const Vector& query, const CachedHead& cache, int window, std::optional<double> sink) {
  const auto dim = std::ssize(query);
  const int64_t end = std::ssize(cache.keys) / dim;
  const int64_t first = window > 0 ? std::max<int64_t>(0, end - window) : 0;
  Vector scores(end - first);
  Vector scaled = query;
  for (double& value : scaled) value = round_to_bf16(static_cast<float>(value)) / std::sqrt(dim);
  for (int64_t seen = first; seen < end; ++seen) {
    for (int64_t i = 0; i < dim; ++i) scores[seen - first] += scaled[i] * bf16_to_float(cache.keys[seen * dim + i]);
  }
  if (sink) scores.push_back(*sink);
  const Vector shares = softmax(scores);
  Vector sum(dim);
  for (int64_t seen = first; seen < end; ++seen) {
    for (int64_t i = 0; i < dim; ++i) sum[i] += shares[seen - first] * bf16_to_float(cache.values[seen * dim + i]);
  }
  return sum;
}

Vector expert_weights(const Vector& logits, const std::vector<int>& experts, bool renormalise) {
  const Vector all = renormalise ? logits : softmax(logits);
  Vector chosen;
  for (const int expert : experts) chosen.push_back(all.at(expert));
  return renormalise ? softmax(chosen) : chosen;
}

}  // namespace rankbench::reference
