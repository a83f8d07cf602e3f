// Sizes are those of each model's published config.json.
#include "decode/model/source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/errors.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "decode/blocks/weights.hpp"
#include "decode/model/checkpoint.hpp"
#include "decode/model/stored_tensors.hpp"
#include "decode/model/tensors.hpp"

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
          .vocabulary = sizes.vocabulary,
          .longest_context = 131072};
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
  model.longest_context = 40960;
  return model;
}

Model qwen3_5(const char* name, const Sizes& sizes, int value_heads) {
  Model model = qwen3(name, sizes);
  model.wrapper = sizes.experts > 0 ? "qwen3_5_moe" : "qwen3_5";
  model.family = model.wrapper + "_text";
  model.shared_expert = sizes.experts > 0;
  model.attention_gates = model.gains_add_one = true;
  model.rope = {.theta = 1e7, .still_pairs = sizes.head_dim * 3 / 8};
  model.longest_context = 262144;
  model.delta_nets = {{}, 16, value_heads, 128};
  for (int layer = 0; layer < model.layers; ++layer) {
    if (layer % 4 != 3) model.delta_nets.layers.insert(layer);
  }
  return model;
}

Model gemma(const char* name, const std::string& wrapper, const Sizes& sizes, const Heads& full_heads) {
  Model model = sized(name, (wrapper + "_text").c_str(), sizes);
  model.wrapper = wrapper;
  for (int layer = 0; layer < model.layers; ++layer) model.windows.push_back(layer % 6 != 5 ? 1024 : 0);
  model.head_norms = model.post_norms = model.tied_head = true;
  model.activation = Activation::kGeGlu;
  model.norm_epsilon = 1e-6F;
  model.full_heads = full_heads;
  model.embedding_scale = round_to_bf16(std::sqrt(static_cast<float>(model.hidden)));
  return model;
}

Model gemma_3_27b() {
  Model model =
      gemma("gemma-3-27b", "gemma3", {62, 5376, 32, 16, 128, 21504, 262208}, {16, 128, {.theta = 1e6, .factor = 8}});
  model.gains_add_one = true;
  model.score_divisor = std::sqrt(168);
  return model;
}

Model gemma_4_26b() {
  Model model = gemma("gemma-4-26b-a4b", "gemma4", {30, 2816, 16, 8, 256, 704, 262144, 128, 8},
                      {2, 512, {.theta = 1e6, .still_pairs = 192, .is_proportional = true}, true});
  model.dense_beside_experts = model.value_norms = model.layer_scalars = true;
  model.dense_width = 2112;
  model.score_divisor = 1;
  model.logit_cap = 30;
  model.longest_context = 262144;
  return model;
}

namespace fs = std::filesystem;

constexpr size_t kLargestConfig = 4 * kMiB;
constexpr size_t kLongestName = 48;

/// After the file or, for a plain config.json, its folder. It is one part of a case's name, so it is kept plain.
std::string name_of(const fs::path& config) {
  const fs::path whole = fs::absolute(config).lexically_normal();
  fs::path folder = whole.parent_path();
  // Hugging Face's cache: models--OWNER--NAME/snapshots/COMMIT
  const bool cached = folder.parent_path().filename() == "snapshots";
  if (cached) folder = folder.parent_path().parent_path();
  std::string name = lower_case(lower_case(whole.filename().string()) == "config.json" ? folder.filename().string()
                                                                                       : whole.stem().string());
  if (cached && name.starts_with("models--")) name.erase(0, name.rfind("--") + 2);
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '_'; }, '-');
  return name.empty() ? "model" : name.substr(0, kLongestName);
}

struct ModelSource {
  std::string name;
  std::string config;  // its text; none for a preset
  std::string folder;  // if it has weights
};

void fields(json::Fields& field, ModelSource& source) {
  field.required("name", source.name);
  field.required("config", source.config);
  field.required("folder", source.folder);
}

ModelSource read_config(const fs::path& file) {
  try {
    if (lower_case(file.extension().string()) == ".safetensors") throw UsageError("to load weights, name their folder");
    ModelSource source{name_of(file), read_text_file(file, kLargestConfig)};
    parse_config(source.config);
    return source;
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot use {}: {}", file.string(), error.what()));
  }
}

template <class Open>
auto opening_weights(const fs::path& folder, const Open& open) {
  try {
    return open();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot load the weights in {}: {}. For synthetic weights, name its config.json",
                                 folder.string(), error.what()));
  }
}

ModelSource source_of(const std::string& name_or_path) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const Model& model : preset_models()) {
    if (model.name == lower_case(name_or_path)) return {model.name};
    names.push_back(model.name);
  }
  if (fs::is_directory(name_or_path, unreadable)) {
    ModelSource source = read_config(fs::path(name_or_path) / "config.json");
    if (opening_weights(name_or_path, [&] { return Checkpoint::is_in(name_or_path); })) source.folder = name_or_path;
    return source;
  }
  if (fs::exists(name_or_path, unreadable)) return read_config(name_or_path);
  throw UsageError(fmt::format("unknown model '{}'; the models are {}, or the path of a config.json or its folder",
                               name_or_path, join(names, ", ")));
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
      qwen3_5("qwen3.5-27b", {64, 5120, 24, 4, 256, 17408, 248320}, 48),
      qwen3_5("qwen3.5-35b-a3b", {40, 2048, 16, 2, 256, 512, 248320, 256, 8}, 32), gemma_3_27b(), gemma_4_26b(),
      // Small enough for a CPU. tiny-moe's widths are as awkward as gpt-oss's: a TP4 shard is no multiple of 32.
      gpt_oss("tiny-moe", {4, 288, 8, 4, 64, 288, 2048, 8, 2}, 16),
      llama("tiny-dense", {4, 256, 8, 4, 128, 768, 2048})};
  return kPresets;
}

std::string read_model(const std::string& name_or_path) { return json::pack(source_of(name_or_path)); }

Model open_model(const std::string& bytes) {
  const auto source = json::unpack<ModelSource>(bytes);
  if (source.config.empty()) {
    return *std::find_if(preset_models().begin(), preset_models().end(),
                         [&](const Model& preset) { return preset.name == source.name; });
  }
  Model model = parse_config(source.config);
  model.name = source.name;
  if (source.folder.empty()) return model;
  opening_weights(source.folder, [&] {
    model.checkpoint = Checkpoint::open(source.folder, source.config);
    if (!model.checkpoint)
      throw UsageError("there are none on this host. Weights are too large to send, so every host needs the folder");
    refuse_packed_weights(*model.checkpoint);
    model.tied_head = model.tied_head && !has_own_head(*model.checkpoint);
    check_tensors(model);
  });
  return model;
}

void require_same_design(const Model& model, const Model& original) {
  if (!model.checkpoint || !original.checkpoint)
    throw UsageError("--baseline-model and --model must both be folders with weights");
  Model renamed = original;
  renamed.name = model.name;
  renamed.checkpoint = model.checkpoint;
  renamed.longest_context = model.longest_context;
  renamed.tied_head = model.tied_head;  // Quantisers may store a tied head again.
  if (renamed != model)
    throw UsageError(fmt::format("--baseline-model {} is not of the design of {}; `rankbench model` shows each",
                                 original.name, model.name));
}

bool is_stored_quantised(const Model& model) { return model.checkpoint && model.checkpoint->is_quantised(); }

Model find_model(const std::string& name_or_path) { return open_model(read_model(name_or_path)); }

}  // namespace rankbench
