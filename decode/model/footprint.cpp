#include "decode/model/footprint.hpp"

#include <algorithm>

#include "collectives/providers.hpp"
#include "core/units.hpp"
#include "decode/engine/prefill.hpp"

namespace rankbench {
namespace {

constexpr int64_t kGpuFixedBytes = 256 * kMiB;  // staging, cuBLASLt, graphs, split sums
constexpr int64_t kCpuFixedBytes = 64 * kMiB;
constexpr int64_t kGpuBytesALayer = 6 * kMiB;  // four matrices, each rounded up to 2 MiB, and attention's splits

/// A last, shorter pass has buffers of its own.
int64_t tokens_of_pass_shapes(const DecodeSpec& spec) {
  if (spec.context == 0) return 0;
  const std::vector<PromptPass> passes = plan_passes(spec);
  const int first = passes.front().shape.tokens();
  const int last = passes.back().shape.tokens();
  return first + (last != first ? last : 0);
}

int64_t padding_bytes(const DecodeSpec& spec) {
  const Model& model = spec.model;
  const int64_t mlps = int64_t{model.layers} * model.stored_mlps();
  const int unused = spec.shard.mlp_width - spec.shard.mlp.count;
  const int64_t rows = 2 * spec.shard.mlp_width + model.hidden;
  const int64_t row_ends = spec.arm.precision == kMxfp4 ? 16 * rows : 0;  // a GPU rounds its rows up
  return mlps * (spec.arm.precision.matrix_bytes(3 * unused, model.hidden) + row_ends);
}

}  // namespace

Footprint footprint_of(const DecodeSpec& spec) {
  const Model& model = spec.model;
  const ModelTensors tensors = tensors_of(spec);
  Footprint sum{.parameters = tensors.embedding.elements() - (model.tied_head ? tensors.head.elements() : 0),
                .head_parameters = tensors.head.elements(),
                .weight_bytes = tensors.embedding.bytes() - (tensors.head_is_embedding ? tensors.head.bytes() : 0)};
  const auto add = [&](const Tensor& tensor, int read = 1, int of = 1) {
    sum.parameters += tensor.elements();
    sum.parameters_per_token += tensor.elements() / of * read;
    sum.weight_bytes += tensor.bytes();
    sum.weight_bytes_per_token += tensor.bytes() / of * read;
  };
  add(tensors.final_gain);
  add(tensors.head);
  for (const LayerTensors& layer : tensors.layers) {
    for (const Tensor* tensor : layer.shared()) add(*tensor);
    for (const Tensor* tensor : layer.of_mlps()) {
      add(*tensor, model.routed_mlps(), model.stored_mlps());
      sum.expert_bytes += tensor->bytes() / model.stored_mlps();
    }
  }
  const int64_t cached_rows = int64_t{2} * model.layers * spec.batch * spec.shard.kv_heads.count * spec.capacity;
  sum.cache_bytes = cached_rows * kBf16.row_bytes(model.head_dim);
  return sum;
}

int64_t cache_bytes_read(const DecodeSpec& spec, int position) {
  int64_t positions = 0;
  for (int layer = 0; layer < spec.model.layers; ++layer) {
    const int window = spec.model.window_of(layer);
    positions += window > 0 ? std::min(window - 1, position) : position;
  }
  return 2 * positions * spec.batch * spec.shard.kv_heads.count * kBf16.row_bytes(spec.model.head_dim);
}

int64_t workspace_bytes(const DecodeSpec& spec, Phase phase, bool on_gpu) {
  const Model& model = spec.model;
  const Shard& shard = spec.shard;
  const int64_t qkv = int64_t{shard.heads.count + 2 * shard.kv_heads.count} * model.head_dim;
  const int64_t mlp = int64_t{model.routed_mlps()} * (2 * shard.mlp_width + model.hidden);
  const int64_t tokens = spec.batch + (phase == Phase::kPrefill ? tokens_of_pass_shapes(spec) : 0);
  const int64_t activations =
      tokens * (4 * model.hidden + 8 * qkv + 6 * mlp) + int64_t{8} * spec.batch * shard.vocabulary.count;
  const int64_t expanded =
      phase == Phase::kPrefill && spec.arm.precision == kMxfp4 ? int64_t{6} * model.hidden * shard.mlp_width : 0;
  const int64_t rotation = int64_t{4} * spec.capacity * model.head_dim;
  const int64_t fixed =
      on_gpu ? kGpuFixedBytes + model.layers * kGpuBytesALayer + providers_workspace_bytes(shard.degree, !spec.arm.nccl)
             : kCpuFixedBytes;
  return fixed + activations + expanded + rotation + padding_bytes(spec);
}

int64_t bytes_needed(const DecodeSpec& spec, Phase phase, bool on_gpu) {
  const Footprint footprint = footprint_of(spec);
  return footprint.weight_bytes + footprint.cache_bytes + workspace_bytes(spec, phase, on_gpu);
}

}  // namespace rankbench
