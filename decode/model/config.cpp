// Hugging Face's config.json. What a family has without saying so, and the defaults, are those of transformers 5.
#include <cmath>

#include "core/text.hpp"
#include "decode/model/config_keys.hpp"
#include "decode/model/source.hpp"
#include "kernels/delta_net/delta_net.hpp"

namespace rankbench {
namespace {

constexpr int kMostLayers = 512;
constexpr int kMostHidden = 65536;
constexpr int kMostHeads = 512;
constexpr int kMostHeadDim = 512;
constexpr int kMostMlpWidth = 262144;
constexpr int kMostVocabulary = 1 << 21;

struct Family {
  std::string type;
  std::string class_name;  // before ForCausalLM, in lower case
  std::string defaults = "{}";
};

const std::vector<Family>& families() {
  static const std::string kDeltaNets =
      R"({"head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
      "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
      "shared_expert_intermediate_size": 512, "norm_topk_prob": true})";
  static const std::string kGemma = R"({"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4,
      "tie_word_embeddings": true, "max_position_embeddings": 131072, "rope_theta": 1e6, "rope_local_base_freq": 1e4, )";
  static const std::vector<Family> kAll{
      {"llama", "llama"},
      {"mistral", "mistral"},
      {"ministral3", "ministral3", R"({"head_dim": 128})"},
      {"mixtral", "mixtral"},
      {"qwen2", "qwen2"},
      {"qwen3", "qwen3", R"({"head_dim": 128})"},
      {"qwen3_moe", "qwen3moe"},
      {"qwen3_next", "qwen3next", kDeltaNets},
      {"qwen3_5_text", "qwen3_5", kDeltaNets},
      {"qwen3_5_moe_text", "qwen3_5moe", kDeltaNets},
      {"phi3", "phi3"},
      {"gpt_oss", "gptoss", R"({"head_dim": 64})"},
      {"gemma3_text", "gemma3",
       kGemma + R"("vocab_size": 262208, "sliding_window": 4096, "query_pre_attn_scalar": 256})"},
      {"gemma4_text", "gemma4",
       kGemma + R"("vocab_size": 262144, "sliding_window": 512, "hidden_size_per_layer_input": 256})"}};
  return kAll;
}

bool has_delta_nets(const std::string& family) { return family == "qwen3_next" || family.starts_with("qwen3_5"); }
bool is_gemma(const std::string& family) { return family.starts_with("gemma"); }

/// A multimodal model. On text alone, Qwen's three axes of RoPE are one, and Qwen3-VL's text model is Qwen3.
struct Wrapper {
  std::string type;
  std::string class_name;   // before ForConditionalGeneration, in lower case
  json::Document fixed;     // keys that its text model does not read, with what it does in their place
  json::Document defaults;  // where they are not the family's
};

const std::vector<Wrapper>& wrappers() {
  static const std::vector<Wrapper> kAll{
      {"mistral3", "mistral3", json::parse("{}"),
       json::parse(R"({"model_type": "mistral", "tie_word_embeddings": true})")},
      {"qwen3_vl", "qwen3vl", json::parse(R"({"model_type": "qwen3", "use_sliding_window": false})"),
       json::parse(R"({"rope_theta": 5e5})")},
      {"qwen3_vl_moe", "qwen3vlmoe",
       json::parse(R"({"model_type": "qwen3_moe", "use_sliding_window": false, "norm_topk_prob": true})"),
       json::parse(R"({"rope_theta": 5e5})")},
      {"qwen3_5", "qwen3_5", json::parse(R"({"model_type": "qwen3_5_text"})"), json::parse("{}")},
      {"qwen3_5_moe", "qwen3_5moe", json::parse(R"({"model_type": "qwen3_5_moe_text"})"), json::parse("{}")},
      {"gemma3", "gemma3", json::parse(R"({"model_type": "gemma3_text"})"), json::parse("{}")},
      {"gemma4", "gemma4", json::parse(R"({"model_type": "gemma4_text"})"), json::parse("{}")}};
  return kAll;
}

Config text_model_of(const Config& whole, const Wrapper& wrapper) {
  Config text = whole.required("text_config", [](const json::Value& object) { return Config(object); });
  if (whole.has("tie_word_embeddings")) text.values["tie_word_embeddings"] = whole.find("tie_word_embeddings");
  for (const auto& [key, value] : json::members_of(*wrapper.fixed)) text.values[key] = value;
  text.add_defaults(*wrapper.defaults);
  return text;
}

/// What the config's keys show of a design that we do not model in that family; empty if nothing.
std::string foreign_design(const Config& config, const std::string& family) {
  const auto is_set = [&](const char* key) {
    return config.has(key) && !is_among(json::dump(*config.find(key)), {"0", "false", "[]", "{}", R"("vision")"});
  };
  const bool delta_nets = has_delta_nets(family);
  const std::tuple<const char*, const char*, bool> signs[] = {
      {"kv_lora_rank", "multi-head latent attention, MLA", false},
      {"mamba_num_heads", "Mamba layers", false},
      {"linear_num_key_heads", "linear attention", delta_nets},
      {"attn_output_gate", "gated attention", delta_nets},
      {"attn_logit_softcapping", "soft-capped attention", false},
      {"final_logit_softcapping", "soft-capped logits", is_gemma(family)},
      {"use_bidirectional_attention", "attention that is not causal", false},
      {"hidden_size_per_layer_input", "an embedding for each layer", false},
      {"num_kv_shared_layers", "layers that share a KV cache", false},
      {"per_layer_config", "settings for each layer", family == "gemma4_text"},
      {"n_shared_experts", "shared experts", false},
      {"shared_expert_intermediate_size", "shared experts", delta_nets},
      {"first_k_dense_replace", "leading dense layers", false}};
  for (const auto& [key, design, is_modelled] : signs) {
    if (is_set(key) && !is_modelled) return fmt::format("{} ({})", design, key);
  }
  if (delta_nets && !config.value("attn_output_gate", true)) return "attention without a gate (attn_output_gate)";
  for (const char* key : {"draft_vocab_size", "target_hidden_size", "eagle_config", "dflash_config",
                          "speculators_config", "medusa_num_heads"}) {
    if (is_set(key)) return fmt::format("a draft head for speculative decoding ({})", key);
  }
  for (const std::string& type : config.value<std::vector<std::string>>("layer_types", {})) {
    if (!is_among(lower_case(type), {"full_attention", delta_nets ? "linear_attention" : "sliding_attention"}))
      return fmt::format("{:.40} layers (layer_types)", type);
  }
  return "";
}

/// Draft, reward and embedding models keep the `model_type` of the language model that they were made from.
void require_language_model(const Config& config, const std::vector<std::string>& classes, const char* ending) {
  for (const std::string& architecture : config.value<std::vector<std::string>>("architectures", {})) {
    if (std::ranges::any_of(classes,
                            [&](const std::string& name) { return lower_case(architecture) == name + ending; }))
      continue;
    throw UsageError(
        fmt::format("architectures has '{:.60}', and rankbench models only a family's own language model, such as "
                    "LlamaForCausalLM: no draft, reward or embedding model",
                    architecture));
  }
}

std::string type_of(const Config& config) { return lower_case(config.required("model_type", json::text_of)); }

void require_modelled(const Config& config, const std::string& family) {
  const json::Value* nested = config.find("text_config");
  const std::string design = foreign_design(nested != nullptr ? Config(*nested) : config, family);
  const std::vector<std::string> known = each_of(families(), &Family::type);
  if (!is_among(family, known)) {
    throw UsageError(fmt::format("rankbench does not model '{:.40}'{}; it models {}, and the text models of {}", family,
                                 design.empty() ? "" : " with " + design, join(known, ", "),
                                 join(each_of(wrappers(), &Wrapper::type), ", ")));
  }
  require_language_model(config, each_of(families(), &Family::class_name), "forcausallm");
  if (!design.empty()) throw UsageError(fmt::format("rankbench does not model '{}' with {}", family, design));
}

Heads read_heads(const Config& config, const Model& model) {
  const Heads heads{config.count("num_key_value_heads", kMostHeads, model.heads),
                    config.count("head_dim", kMostHeadDim, model.hidden / model.heads)};
  if (model.heads % heads.kv_heads != 0) {
    throw UsageError(
        fmt::format("num_key_value_heads, {}, does not divide num_attention_heads, {}", heads.kv_heads, model.heads));
  }
  if (heads.head_dim % 16 != 0 || heads.head_dim < 16 || heads.head_dim > kMostHeadDim) {
    throw UsageError(fmt::format("its heads have size {}; head_dim must be a multiple of 16, up to {}", heads.head_dim,
                                 kMostHeadDim));
  }
  return heads;
}

void read_attention(const Config& config, Model& model) {
  const bool gpt_oss = model.family == "gpt_oss";
  model.heads = config.count("num_attention_heads", kMostHeads);
  const Heads heads = read_heads(config, model);
  model.kv_heads = heads.kv_heads;
  model.head_dim = heads.head_dim;
  model.head_norms = model.family.starts_with("qwen3") || is_gemma(model.family);
  model.output_bias =
      (model.head_norms || gpt_oss || model.family == "llama") && config.value("attention_bias", gpt_oss);
  model.qkv_bias = model.output_bias || model.family == "qwen2";
  model.sinks = gpt_oss;
}

/// Whether each is of that type; `usually` decides where the config lists none.
std::vector<bool> layers_of_type(const Config& config, int layers, const char* type,
                                 const std::function<bool(int layer)>& usually) {
  const auto types = config.value<std::vector<std::string>>("layer_types", {});
  if (!types.empty() && std::ssize(types) != layers)
    throw UsageError(fmt::format("layer_types has {} entries for {} layers", types.size(), layers));
  std::vector<bool> are(layers);
  for (int layer = 0; layer < layers; ++layer)
    are[layer] = types.empty() ? usually(layer) : lower_case(types[layer]) == type;
  return are;
}

std::vector<int> read_windows(const Config& config, const Model& model) {
  const bool qwen = model.family.starts_with("qwen");
  if (model.family == "llama" || has_delta_nets(model.family) || (qwen && !config.value("use_sliding_window", false)))
    return {};
  // The one key whose null differs from its absence: null is how Mistral turns the window off.
  int usual = qwen || model.family == "mistral" ? 4096 : 0;
  if (config.values.contains("sliding_window")) usual = 0;
  const int window = config.count("sliding_window", kMostPositions, model.family == "gpt_oss" ? 128 : usual);
  if (window == 0) return {};

  const int first_sliding = is_among(model.family, {"qwen2", "qwen3"}) ? config.value("max_window_layers", 28) : 0;
  const int period = is_gemma(model.family) ? config.count("sliding_window_pattern", kMostLayers, 6) : 0;
  const std::vector<bool> slide = layers_of_type(config, model.layers, "sliding_attention", [&](int layer) {
    if (period > 0) return (layer + 1) % period != 0;
    return model.family == "gpt_oss" ? layer % 2 == 0 : layer >= first_sliding;
  });
  return each_of(slide, [&](bool slides) { return slides ? window : 0; });
}

void read_delta_nets(const Config& config, Model& model) {
  model.attention_gates = model.gains_add_one = true;
  DeltaNets& nets = model.delta_nets;
  const int period = config.count("full_attention_interval", kMostLayers);
  const std::vector<bool> are_linear =
      layers_of_type(config, model.layers, "linear_attention", [&](int layer) { return (layer + 1) % period != 0; });
  for (int layer = 0; layer < model.layers; ++layer) {
    if (are_linear[layer]) nets.layers.insert(layer);
  }
  nets.key_heads = config.count("linear_num_key_heads", kMostHeads);
  nets.value_heads = config.count("linear_num_value_heads", kMostHeads);
  nets.head_dim = config.count("linear_key_head_dim", kMostHeadDim);
  if (nets.value_heads % nets.key_heads != 0)
    throw UsageError("linear_num_key_heads does not divide linear_num_value_heads");
  if (nets.head_dim % 16 != 0 || config.count("linear_value_head_dim", kMostHeadDim) != nets.head_dim)
    throw UsageError("linear_key_head_dim and linear_value_head_dim must be the same multiple of 16");
  if (config.count("linear_conv_kernel_dim", kMostPositions, kConvTaps) != kConvTaps)
    throw UsageError(fmt::format("rankbench models only a linear_conv_kernel_dim of {}", kConvTaps));
}

/// Under two keys of their own or, as later transformers save them, in an entry for each layer without a window.
Heads read_gemma_4_full_heads(const Config& config, const Model& model) {
  static const json::Document kUsualSize = json::parse("512");
  if (!config.has("per_layer_config")) {
    Config own = config;
    own.values["head_dim"] = config.has("global_head_dim") ? config.find("global_head_dim") : kUsualSize.get();
    if (config.value("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
      own.values["num_key_value_heads"] = config.find("num_global_key_value_heads");
    return json::within("global_head_dim and num_global_key_value_heads", [&] { return read_heads(own, model); });
  }
  return config.required("per_layer_config", [&](const json::Value& entries) {
    std::vector<Heads> by_layer(model.layers, read_heads(config, model));
    for (const auto& [name, entry] : json::members_of(entries)) {
      const int64_t layer = parse_integer(name).value_or(-1);
      if (layer < 0 || layer >= model.layers) throw UsageError(fmt::format("'{:.40}' is not a layer", name));
      Config own = config;
      for (const auto& [key, value] : json::members_of(*entry)) {
        if (key != "head_dim" && key != "num_key_value_heads")
          throw UsageError(fmt::format("rankbench does not model a layer's own {:.40}", key));
        own.values[key] = value;
      }
      by_layer[layer] = read_heads(own, model);
    }
    for (int layer = 0; layer < model.layers; ++layer) {
      if (by_layer[layer] != (model.window_of(layer) > 0 ? read_heads(config, model) : by_layer.back()))
        throw UsageError("rankbench models heads that differ only between the layers with a window and those without");
    }
    return by_layer.back();
  });
}

void read_gemma(const Config& config, Model& model) {
  model.post_norms = true;
  model.embedding_scale = round_to_bf16(std::sqrt(static_cast<float>(model.hidden)));
  if (config.has("final_logit_softcapping"))
    model.logit_cap = static_cast<float>(config.positive("final_logit_softcapping"));
  if (model.family == "gemma3_text") {
    model.gains_add_one = true;
    model.full_heads = read_heads(config, model);
    model.score_divisor = std::sqrt(config.positive("query_pre_attn_scalar"));
    return;
  }
  model.value_norms = model.layer_scalars = true;
  model.score_divisor = 1;
  model.windows.back() = 0;
  model.full_heads = read_gemma_4_full_heads(config, model);
  model.full_heads->values_are_keys = config.value("attention_k_eq_v", false);
}

void read_dense_layers(const Config& config, Model& model) {
  const auto listed = config.value<std::vector<int>>("mlp_only_layers", {});
  const int step = config.count("decoder_sparse_step", kMostLayers, 1);
  for (int layer = 0; layer < model.layers; ++layer) {
    if ((layer + 1) % step != 0 || std::ranges::count(listed, layer) > 0) model.dense_layers.insert(layer);
  }
  if (std::ssize(model.dense_layers) == model.layers)
    throw UsageError("mlp_only_layers and decoder_sparse_step leave no layer of experts; give it as a dense model");
  if (!model.dense_layers.empty()) model.dense_width = config.count("intermediate_size", kMostMlpWidth);
}

void read_gemma_mlp(const Config& config, Model& model) {
  const std::string activation = lower_case(config.value<std::string>("hidden_activation", "gelu_pytorch_tanh"));
  if (!is_among(activation, {"gelu_pytorch_tanh", "gelu_new"}))
    throw UsageError(fmt::format("rankbench does not model the hidden_activation '{:.40}'", activation));
  model.activation = Activation::kGeGlu;
  model.mlp_width = config.count("intermediate_size", kMostMlpWidth);
  model.dense_beside_experts = model.family == "gemma4_text" && config.value("enable_moe_block", false);
  if (!model.dense_beside_experts) return;
  model.dense_width = std::exchange(model.mlp_width, config.count("moe_intermediate_size", kMostMlpWidth));
  model.experts = config.count("num_experts", kMostModelExperts);
  model.top_k = config.count("top_k_experts", std::min(model.experts, kMostModelTopK));
}

void read_mlp(const Config& config, Model& model) {
  if (is_gemma(model.family)) return read_gemma_mlp(config, model);
  const bool gpt_oss = model.family == "gpt_oss";
  model.shared_expert = is_among(model.family, {"qwen3_next", "qwen3_5_moe_text"});
  const bool qwen_moe = model.family == "qwen3_moe" || model.shared_expert;
  const std::string activation = lower_case(config.value<std::string>("hidden_act", "silu"));
  if (!is_among(activation, {"silu", "swish"}))
    throw UsageError(fmt::format("rankbench does not model the hidden_act '{:.40}'", activation));
  if (gpt_oss && config.positive("swiglu_limit", 7) != 7) throw UsageError("rankbench models only a swiglu_limit of 7");
  model.activation = gpt_oss ? Activation::kClampedSwiGlu : Activation::kSwiGlu;
  model.mlp_bias = gpt_oss || (model.family == "llama" && config.value("mlp_bias", false));
  model.mlp_width = config.count(qwen_moe ? "moe_intermediate_size" : "intermediate_size", kMostMlpWidth);
  if (!gpt_oss && !qwen_moe && model.family != "mixtral") return;

  const auto either = [&](const char* key, const char* other) {
    return !config.has(key) && config.has(other) ? other : key;
  };
  model.experts =
      config.count(qwen_moe ? either("num_experts", "num_local_experts") : either("num_local_experts", "num_experts"),
                   kMostModelExperts);
  model.top_k = config.count(either("num_experts_per_tok", "experts_per_token"),
                             std::min(model.experts, kMostModelTopK - (model.shared_expert ? 1 : 0)));
  if (model.shared_expert && config.count("shared_expert_intermediate_size", kMostMlpWidth) != model.mlp_width)
    throw UsageError("rankbench models only a shared_expert_intermediate_size that equals moe_intermediate_size");
  if (!qwen_moe || model.family == "qwen3_5_moe_text") return;
  model.renormalise = config.value("norm_topk_prob", false);
  read_dense_layers(config, model);
}

Model read_text_model(Config config) {
  Model model{.family = type_of(config)};
  const auto family = std::ranges::find(families(), model.family, &Family::type);
  const json::Document defaults = json::parse(family != families().end() ? family->defaults : "{}");
  config.add_defaults(*defaults);
  require_modelled(config, model.family);
  model.layers = config.count("num_hidden_layers", kMostLayers);
  model.hidden = config.count("hidden_size", kMostHidden);
  if (model.hidden % 32 != 0)
    throw UsageError(fmt::format("hidden_size must be a multiple of 32, not {}", model.hidden));
  model.vocabulary = config.count("vocab_size", kMostVocabulary);
  model.tied_head = config.value("tie_word_embeddings", false);
  const double usual_epsilon = is_among(model.family, {"ministral3", "mixtral", "phi3", "gpt_oss"}) ? 1e-5 : 1e-6;
  model.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", usual_epsilon));
  read_attention(config, model);
  model.windows = read_windows(config, model);
  if (has_delta_nets(model.family)) read_delta_nets(config, model);
  if (is_gemma(model.family)) read_gemma(config, model);
  read_mlp(config, model);
  read_rope(config, model);
  // Qwen's and others' instructions for YaRN leave max_position_embeddings as it was.
  const bool is_stretched = model.rope.scaling == RopeScaling::kYarn || model.rope.scaling == RopeScaling::kDynamic;
  const double stretched =
      is_stretched ? std::min<double>(model.rope.factor * model.rope.original_context, kMostPositions) : 0;
  model.longest_context =
      std::max(config.count("max_position_embeddings", kMostPositions, 0), static_cast<int>(stretched));
  return model;
}

}  // namespace

Model parse_config(std::string_view text) {
  const json::Document document = json::parse(text);
  const Config config(*document);
  const auto wrapper = std::ranges::find(wrappers(), type_of(config), &Wrapper::type);
  if (wrapper == wrappers().end()) return read_text_model(config);
  require_language_model(config, {wrapper->class_name}, "forconditionalgeneration");
  const Config text_model = text_model_of(config, *wrapper);
  Model model = json::within("text_config", [&] { return read_text_model(text_model); });
  model.wrapper = wrapper->type;
  return model;
}

}  // namespace rankbench
