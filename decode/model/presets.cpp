// Sizes are those of each model's published config.json.
#include "decode/model/source.hpp"

namespace rankbench {
namespace {

struct Sizes {
  int layers;
  int hidden;
  int heads;
  int kv_heads;
  int head_dim;
  int mlp_width;
  int vocabulary;
  int experts = 0;
  int top_k = 0;
};

Model sized(const char* name, const char* family, const Sizes& sizes) {
  return {.name = name,
          .family = family,
          .layers = sizes.layers,
          .hidden = sizes.hidden,
          .heads = sizes.heads,
          .kv_heads = sizes.kv_heads,
          .head_dim = sizes.head_dim,
          .mlp_width = sizes.mlp_width,
          .experts = sizes.experts,
          .top_k = sizes.top_k,
          .vocabulary = sizes.vocabulary};
}

Model gpt_oss(const char* name, const Sizes& sizes, int window = 128) {
  Model model = sized(name, "gpt_oss", sizes);
  for (int layer = 0; layer < model.layers; ++layer) model.windows.push_back(layer % 2 == 0 ? window : 0);
  model.qkv_bias = model.output_bias = model.mlp_bias = model.sinks = true;
  model.activation = Activation::kClampedSwiGlu;
  model.rope = {RopeScaling::kYarn, 150000, 32, 4096, 1, 32, false, yarn_amplitude(32)};
  return model;
}

Model llama(const char* name, const Sizes& sizes, double rope_factor = 8, bool tied_head = false) {
  Model model = sized(name, "llama", sizes);
  model.tied_head = tied_head;
  model.rope = {RopeScaling::kLlama3, 500000, rope_factor, 8192, 1, 4};
  return model;
}

Model qwen3(const char* name, const Sizes& sizes) {
  Model model = sized(name, sizes.experts > 0 ? "qwen3_moe" : "qwen3", sizes);
  model.head_norms = true;
  model.norm_epsilon = 1e-6F;
  model.rope.theta = 1000000;
  return model;
}

}  // namespace

const std::vector<Model>& preset_models() {
  static const std::vector<Model> kPresets{
      gpt_oss("gpt-oss-20b", {24, 2880, 64, 8, 64, 2880, 201088, 32, 4}),
      gpt_oss("gpt-oss-120b", {36, 2880, 64, 8, 64, 2880, 201088, 128, 4}),
      llama("llama-3.2-1b", {16, 2048, 32, 8, 64, 8192, 128256}, 32, true),
      llama("llama-3.1-8b", {32, 4096, 32, 8, 128, 14336, 128256}),
      llama("llama-3.1-70b", {80, 8192, 64, 8, 128, 28672, 128256}),
      qwen3("qwen3-8b", {36, 4096, 32, 8, 128, 12288, 151936}),
      qwen3("qwen3-30b-a3b", {48, 2048, 32, 4, 128, 768, 151936, 128, 8}),
      // Small enough for a CPU. tiny-moe's widths are as awkward as gpt-oss's: a TP4 shard is no multiple of 32.
      gpt_oss("tiny-moe", {4, 288, 8, 4, 64, 288, 2048, 8, 2}, 16),
      llama("tiny-dense", {4, 256, 8, 4, 128, 768, 2048})};
  return kPresets;
}

}  // namespace rankbench
