#include "decode/engine/footprint.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "collectives/providers.hpp"
#include "core/json.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "decode/engine/prefill.hpp"

namespace rankbench {
namespace {

constexpr int64_t kGpuFixedBytes = 256 * kMiB;  // staging, cuBLASLt, graphs, split sums
constexpr int64_t kCpuFixedBytes = 64 * kMiB;
constexpr int64_t kGpuBytesABlock = 3 * kMiB;  // two matrices, each rounded up to 2 MiB, and attention's splits

/// A last, shorter pass has buffers of its own.
int64_t tokens_of_pass_shapes(const DecodeSpec& spec) {
  if (spec.context == 0) return 0;
  const std::vector<PromptPass> passes = plan_passes(spec);
  const int first = passes.front().shape.tokens();
  const int last = passes.back().shape.tokens();
  return first + (last != first ? last : 0);
}

/// On each GPU.
struct ArmMemory {
  Footprint footprint;
  int64_t decode_bytes;
  int64_t prefill_bytes;
};

DecodeSpec spec_for(const ModelQuestion& question, const Arm& arm, int batch) {
  return {question.model,
          arm,
          shard_of(question.model, arm, 0),
          batch,
          question.context,
          question.context + question.steps};
}

ArmMemory memory_of(const ModelQuestion& question, const Arm& arm) {
  const DecodeSpec spec = spec_for(question, arm, question.batch);
  return {footprint_of(spec), bytes_needed(spec, Phase::kDecode, true), bytes_needed(spec, Phase::kPrefill, true)};
}

int largest_batch(const ModelQuestion& question, const Arm& arm) {
  return largest_batch(spec_for(question, arm, 1), question.gpu_bytes, true);
}

const char* name_of(const Rope& rope) {
  if (rope.is_proportional) return "proportional";
  constexpr const char* kNames[] = {"linear", "dynamic", "yarn", "llama3", "longrope"};
  return rope.scaling == RopeScaling::kLinear && rope.factor == 1 ? "default" : kNames[static_cast<int>(rope.scaling)];
}

int window_of(const Model& model) {
  return model.windows.empty() ? 0 : *std::max_element(model.windows.begin(), model.windows.end());
}

int64_t sliding_layers(const Model& model) {
  return std::count_if(model.windows.begin(), model.windows.end(), [](int window) { return window > 0; });
}

int64_t dense_layers(const Model& model) {
  return model.dense_beside_experts ? model.layers : std::ssize(model.dense_layers);
}

std::vector<std::string> features_of(const Model& model) {
  const std::pair<bool, const char*> all[] = {{model.qkv_bias, "QKV biases"},
                                              {model.output_bias, "output bias"},
                                              {model.mlp_bias, "MLP biases"},
                                              {model.head_norms, "Q/K norms"},
                                              {model.value_norms, "V norms"},
                                              {model.attention_gates, "attention gates"},
                                              {model.sinks, "attention sinks"},
                                              {model.shared_expert, "a shared expert"},
                                              {model.post_norms, "norms after each block"},
                                              {model.logit_cap > 0, "capped logits"},
                                              {model.query_growth > 0, "queries scaled by position"},
                                              {model.tied_head, "tied head"},
                                              {model.rope.still_pairs > 0, "partial rotation"}};
  std::vector<std::string> features;
  for (const auto& [has, name] : all) {
    if (has) features.emplace_back(name);
  }
  return features;
}

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(digits.begin() + place, ',');
  return digits;
}

}  // namespace

Footprint footprint_of(const DecodeSpec& spec) {
  const TensorMaker make(spec);
  const EndTensors ends(make);
  Footprint sum{.parameters = ends.embedding.elements() - (spec.model.tied_head ? ends.head.elements() : 0),
                .head_parameters = ends.head.elements(),
                .weight_bytes = ends.embedding.bytes() - (ends.head_is_embedding ? ends.head.bytes() : 0)};
  const auto add = [&](const Tensor& tensor) {
    if (tensor.empty()) return;
    const int64_t parameters = tensor.is_learnt ? tensor.elements() : 0;
    sum.parameters += parameters;
    sum.parameters_per_token += parameters / tensor.stacked * tensor.read;
    sum.weight_bytes += tensor.bytes();
    sum.weight_bytes_per_token += tensor.bytes() / tensor.stacked * tensor.read;
    if (tensor.stacked > 1) sum.expert_bytes += tensor.bytes() / tensor.stacked;
  };
  add(ends.final_gain);
  add(ends.head);
  for (const auto& block : blocks_of(make)) {
    for (const Tensor* tensor : block->tensors()) add(*tensor);
    (block->is_recurrent ? sum.recurrent_bytes : sum.cache_bytes) += block->memory.state;
  }
  return sum;
}

int64_t state_bytes_moved(const DecodeSpec& spec, int position) {
  int64_t bytes = 0;
  for (const auto& block : blocks_of(TensorMaker(spec))) bytes += block->state_bytes_moved(position);
  return bytes;
}

double prefill_flops(const DecodeSpec& spec) {
  const Footprint footprint = footprint_of(spec);
  const auto head = static_cast<double>(footprint.head_parameters);
  double products = head + (static_cast<double>(footprint.parameters_per_token) - head) * spec.context;
  for (const auto& block : blocks_of(TensorMaker(spec))) products += block->other_products();
  return 2 * products * spec.batch;
}

int64_t workspace_bytes(const DecodeSpec& spec, Phase phase, bool on_gpu) {
  const Model& model = spec.model;
  const bool prefills = phase == Phase::kPrefill;
  int64_t tokens = spec.batch;
  if (prefills) tokens += spec.mixes_passes ? spec.pass_tokens : tokens_of_pass_shapes(spec);
  const int64_t logits = int64_t{8} * spec.batch * spec.shard.vocabulary.count;
  int64_t rotation = 0;
  for (const Heads& heads : model.kinds_of_heads()) rotation += int64_t{4} * spec.capacity * heads.head_dim;
  int64_t bytes =
      tokens * 4 * model.hidden + logits + rotation +
      (on_gpu ? kGpuFixedBytes + providers_workspace_bytes(spec.shard.degree, !spec.arm.nccl) : kCpuFixedBytes);

  std::map<std::string, int64_t> shared;  // by the blocks' name
  for (const auto& block : blocks_of(TensorMaker(spec))) {
    bytes += block->memory.padding + (on_gpu ? kGpuBytesABlock : 0);
    int64_t& most = shared[block->name];
    most = std::max(most, tokens * block->memory.a_token + (prefills ? block->memory.of_prefill : 0));
  }
  for (const auto& [name, most] : shared) bytes += most;
  return bytes;
}

int64_t bytes_needed(const DecodeSpec& spec, Phase phase, bool on_gpu) {
  const Footprint footprint = footprint_of(spec);
  return footprint.weight_bytes + footprint.cache_bytes + footprint.recurrent_bytes +
         workspace_bytes(spec, phase, on_gpu);
}

int largest_batch(DecodeSpec spec, int64_t bytes, bool on_gpu) {
  const auto batches = std::views::iota(1, kMostBatch + 1);
  const auto fits = [&](int batch) {
    spec.batch = batch;
    return bytes_needed(spec, Phase::kPrefill, on_gpu) <= bytes;
  };
  return static_cast<int>(std::ranges::partition_point(batches, fits) - batches.begin());
}

std::string describe_as_text(const ModelQuestion& question) {
  const Model& model = question.model;
  const Footprint whole = memory_of(question, {}).footprint;
  const auto describe = [&](const Heads& heads) {
    return fmt::format("{} query and {} KV heads of {}; RoPE {}", model.heads, heads.kv_heads, heads.head_dim,
                       name_of(heads.rope));
  };
  const DeltaNets& nets = model.delta_nets;
  std::vector<TableRow> facts{
      {"parameters", with_commas(whole.parameters)},
      {"read for each token", with_commas(whole.parameters_per_token)},
      {"layers", fmt::format("{}, of width {}; vocabulary {}", model.layers, model.hidden, model.vocabulary)},
      {"attention", describe(model.kinds_of_heads().front())},
      {"MLP", model.has_experts()
                  ? fmt::format("{} of {} experts, of width {}", model.top_k, model.experts, model.mlp_width)
                  : fmt::format("dense, of width {}", model.mlp_width)}};
  if (model.dense_width > 0) {
    facts.push_back(
        {"dense MLP", fmt::format("of width {}, in {}", model.dense_width, counted(dense_layers(model), "layer"))});
  }
  if (sliding_layers(model) > 0) {
    facts.push_back(
        {"window", fmt::format("{} positions, in {}", window_of(model), counted(sliding_layers(model), "layer"))});
  }
  if (model.full_heads) facts.push_back({"without a window", describe(*model.full_heads)});
  if (!nets.layers.empty()) {
    facts.push_back(
        {"delta net", fmt::format("{} key and {} value heads of {}, in attention's place in {}", nets.key_heads,
                                  nets.value_heads, nets.head_dim, counted(nets.layers.size(), "layer"))});
  }
  if (!features_of(model).empty()) facts.push_back({"also", join(features_of(model), ", ")});
  std::vector<std::string> left_out;
  if (!model.wrapper.empty()) left_out.push_back("the vision tower of " + model.wrapper);
  if (model.attention_gates) left_out.emplace_back("any draft layer");
  if (!left_out.empty()) facts.push_back({"left out", join(left_out, ", and ")});
  facts.push_back({"TP degrees", fmt::format("{}", fmt::join(valid_degrees(model), ", "))});

  std::vector<TableRow> arms{{"arm", "read a token", "weights", "KV cache", "needed to decode", "to prefill",
                              "largest batch in " + format_bytes(question.gpu_bytes)}};
  for (const Arm& arm : question.arms) {
    const auto [footprint, decode, prefill] = memory_of(question, arm);
    const int largest = largest_batch(question, arm);
    arms.push_back({arm.name(), format_bytes(footprint.weight_bytes_per_token), format_bytes(footprint.weight_bytes),
                    format_bytes(footprint.cache_bytes), format_bytes(decode), format_bytes(prefill),
                    largest == kMostBatch ? fmt::format("{} or more", largest) : std::to_string(largest)});
    if (!nets.layers.empty()) arms.back().insert(arms.back().begin() + 4, format_bytes(footprint.recurrent_bytes));
  }
  if (!nets.layers.empty()) arms.front().insert(arms.front().begin() + 4, "recurrent state");
  return fmt::format("{} ({}, {} weights)\n\n{}\nMemory on each GPU, for batch {}, context {} and {}:\n\n{}",
                     model.name, model.family, model.kind_of_weights(), render_table("ll", facts), question.batch,
                     question.context, counted(question.steps, "step"),
                     render_table('l' + std::string(arms.front().size() - 1, 'r'), arms));
}

std::string describe_as_json(const ModelQuestion& question) {
  const Model& model = question.model;
  const Footprint whole = memory_of(question, {}).footprint;
  json::Object description{{"name", model.name},
                           {"model_type", model.family},
                           {"wrapper", model.wrapper},
                           {"weights", model.kind_of_weights()},
                           {"parameters", whole.parameters},
                           {"parameters_per_token", whole.parameters_per_token},
                           {"layers", model.layers},
                           {"hidden", model.hidden},
                           {"heads", model.heads},
                           {"kv_heads", model.kv_heads},
                           {"head_dim", model.head_dim},
                           {"mlp_width", model.mlp_width},
                           {"experts", model.experts},
                           {"top_k", model.top_k},
                           {"dense_layers", dense_layers(model)},
                           {"dense_width", model.dense_width},
                           {"vocabulary", model.vocabulary},
                           {"window", window_of(model)},
                           {"sliding_layers", sliding_layers(model)},
                           {"delta_net_layers", model.delta_nets.layers.size()},
                           {"rope", name_of(model.rope)},
                           {"features", features_of(model)},
                           {"tp_degrees", valid_degrees(model)},
                           {"batch", question.batch},
                           {"context", question.context},
                           {"gpu_bytes", question.gpu_bytes}};
  std::vector<json::Object> arms;
  for (const Arm& arm : question.arms) {
    const auto [footprint, decode, prefill] = memory_of(question, arm);
    arms.push_back({{"arm", arm.name()},
                    {"weight_bytes_per_token", footprint.weight_bytes_per_token},
                    {"weight_bytes", footprint.weight_bytes},
                    {"cache_bytes", footprint.cache_bytes},
                    {"recurrent_bytes", footprint.recurrent_bytes},
                    {"decode_bytes", decode},
                    {"prefill_bytes", prefill},
                    {"largest_batch", largest_batch(question, arm)}});
  }
  description.emplace_back("arms", arms);
  return json::indented(json::dump(description)) + "\n";
}

}  // namespace rankbench
