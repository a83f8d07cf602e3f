#include "decode/model.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace rankbench {
namespace {

Model gpt_oss_20b() {
  return {.name = "gpt-oss-20b",
          .layers = 24,
          .hidden = 2880,
          .heads = 64,
          .kv_heads = 8,
          .head_dim = 64,
          .mlp_width = 2880,
          .experts = 32,
          .top_k = 4,
          .vocabulary = 201088,
          .window = 128,
          .biases = true,
          .sinks = true,
          .activation = Activation::kClampedSwiGlu,
          .rope = {RopeScaling::kYarn, 150000, 32, 4096, 1, 32}};
}

Model llama_31_8b() {
  return {.name = "llama-3.1-8b",
          .layers = 32,
          .hidden = 4096,
          .heads = 32,
          .kv_heads = 8,
          .head_dim = 128,
          .mlp_width = 14336,
          .vocabulary = 128256,
          .rope = {RopeScaling::kLlama3, 500000, 8, 8192, 1, 4}};
}

/// The same layer maths, small enough for a CPU. TP4 still divides it.
Model shrink(Model model, std::string name, int hidden, int mlp_width) {
  model.name = std::move(name);
  model.layers = 4;
  model.hidden = hidden;
  model.heads = 8;
  model.kv_heads = 4;
  model.mlp_width = mlp_width;
  model.vocabulary = 2048;
  return model;
}

/// Its widths are as awkward as gpt-oss's: a TP4 shard of an expert is no multiple of 32.
Model tiny_moe() {
  Model model = shrink(gpt_oss_20b(), "tiny-moe", 288, 288);
  model.experts = 8;
  model.top_k = 2;
  model.window = 16;
  return model;
}

}  // namespace

const std::vector<Model>& preset_models() {
  static const std::vector<Model> kPresets{gpt_oss_20b(), llama_31_8b(), tiny_moe(),
                                           shrink(llama_31_8b(), "tiny-dense", 256, 768)};
  return kPresets;
}

const Model& find_model(std::string_view name) {
  std::vector<std::string> names;
  for (const Model& model : preset_models()) {
    if (model.name == lower_case(name)) return model;
    names.push_back(model.name);
  }
  throw UsageError(fmt::format("unknown model '{}'; the models are {}", name, join(names, ", ")));
}

}  // namespace rankbench
