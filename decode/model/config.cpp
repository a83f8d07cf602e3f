// Hugging Face's config.json. What a family has without saying so, and the defaults, are those of transformers 5.
#include <algorithm>

#include "core/text.hpp"
#include "decode/model/config_fields.hpp"
#include "decode/model/source.hpp"

namespace rankbench {
namespace {

constexpr int kMostLayers = 512;
constexpr int kMostHidden = 65536;
constexpr int kMostHeads = 512;
constexpr int kMostHeadDim = 512;
constexpr int kMostMlpWidth = 262144;
constexpr int kMostVocabulary = 1 << 21;

const std::vector<std::string> kFamilies{"llama", "mistral",   "mixtral", "qwen2",
                                         "qwen3", "qwen3_moe", "phi3",    "gpt_oss"};

bool is_among(const std::string& word, const std::vector<std::string>& words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// What the config's keys show of a design that we do not model; empty if nothing.
std::string foreign_design(const Config& config) {
  const auto is_set = [&](const char* key) {
    return config.has(key) && !is_among(json::dump(*config.find(key)), {"0", "false", "[]", "{}"});
  };
  const std::pair<const char*, const char*> signs[] = {{"kv_lora_rank", "multi-head latent attention, MLA"},
                                                       {"linear_num_key_heads", "linear attention"},
                                                       {"attn_output_gate", "gated attention"},
                                                       {"attn_logit_softcapping", "soft-capped attention"},
                                                       {"n_shared_experts", "shared experts"},
                                                       {"shared_expert_intermediate_size", "shared experts"},
                                                       {"first_k_dense_replace", "dense layers among expert layers"},
                                                       {"mlp_only_layers", "dense layers among expert layers"}};
  for (const auto& [key, design] : signs) {
    if (is_set(key)) return fmt::format("{} ({})", design, key);
  }
  for (const char* key : {"draft_vocab_size", "target_hidden_size", "eagle_config", "dflash_config",
                          "speculators_config", "medusa_num_heads"}) {
    if (is_set(key)) return fmt::format("a draft head for speculative decoding ({})", key);
  }
  if (config.count("decoder_sparse_step", kMostLayers, 1) != 1)
    return "dense layers among expert layers (decoder_sparse_step)";
  for (const std::string& type : config.value<std::vector<std::string>>("layer_types", {})) {
    if (!is_among(lower_case(type), {"full_attention", "sliding_attention"}))
      return fmt::format("{:.40} layers (layer_types)", type);
  }
  return "";
}

/// Draft, reward and embedding models keep the `model_type` of the language model that they were made from.
void require_language_model(const Config& config) {
  for (const std::string& architecture : config.value<std::vector<std::string>>("architectures", {})) {
    const auto is_of = [&](std::string family) {
      std::erase(family, '_');
      return lower_case(architecture) == family + "forcausallm";
    };
    if (std::ranges::any_of(kFamilies, is_of)) continue;
    throw UsageError(
        fmt::format("architectures has '{:.60}', and rankbench models only a family's own language model, such as "
                    "LlamaForCausalLM: "
                    "no draft, reward or embedding model",
                    architecture));
  }
}

std::string read_family(const Config& config) {
  std::string family = lower_case(config.required("model_type", json::text_of));
  const json::Value* nested = config.find("text_config");
  const std::string design = foreign_design(nested != nullptr ? Config(*nested) : config);
  if (is_among(family, kFamilies)) require_language_model(config);
  if (is_among(family, kFamilies) && design.empty()) return family;
  throw UsageError(fmt::format("rankbench does not model '{:.40}'{}; it models {}", family,
                               design.empty() ? "" : " with " + design, join(kFamilies, ", ")));
}

void read_attention(const Config& config, Model& model) {
  const bool gpt_oss = model.family == "gpt_oss";
  model.heads = config.count("num_attention_heads", kMostHeads);
  model.kv_heads = config.count("num_key_value_heads", kMostHeads, model.heads);
  if (model.heads % model.kv_heads != 0) {
    throw UsageError(
        fmt::format("num_key_value_heads, {}, does not divide num_attention_heads, {}", model.kv_heads, model.heads));
  }
  const int usual_size = model.family == "qwen3" ? 128 : (gpt_oss ? 64 : model.hidden / model.heads);
  model.head_dim = config.count("head_dim", kMostHeadDim, usual_size);
  if (model.head_dim % 16 != 0 || model.head_dim < 16 || model.head_dim > kMostHeadDim) {
    throw UsageError(fmt::format("its heads have size {}; head_dim must be a multiple of 16, up to {}", model.head_dim,
                                 kMostHeadDim));
  }
  model.output_bias =
      is_among(model.family, {"llama", "qwen3", "qwen3_moe", "gpt_oss"}) && config.value("attention_bias", gpt_oss);
  model.qkv_bias = model.output_bias || model.family == "qwen2";
  model.head_norms = model.family.starts_with("qwen3");
  model.sinks = gpt_oss;
}

std::vector<int> read_windows(const Config& config, const Model& model) {
  const bool qwen = model.family.starts_with("qwen");
  if (model.family == "llama" || (qwen && !config.value("use_sliding_window", false))) return {};
  // The one key whose null differs from its absence: null is how Mistral turns the window off.
  int usual = qwen || model.family == "mistral" ? 4096 : 0;
  if (config.values.contains("sliding_window")) usual = 0;
  const int window = config.count("sliding_window", kMostPositions, model.family == "gpt_oss" ? 128 : usual);
  if (window == 0) return {};

  const auto types = config.value<std::vector<std::string>>("layer_types", {});
  if (!types.empty() && std::ssize(types) != model.layers) {
    throw UsageError(fmt::format("layer_types has {} entries for {} layers", types.size(), model.layers));
  }
  const int first_sliding = is_among(model.family, {"qwen2", "qwen3"}) ? config.value("max_window_layers", 28) : 0;
  std::vector<int> windows(model.layers);
  for (int layer = 0; layer < model.layers; ++layer) {
    const bool by_default = model.family == "gpt_oss" ? layer % 2 == 0 : layer >= first_sliding;
    windows[layer] = (types.empty() ? by_default : lower_case(types[layer]) == "sliding_attention") ? window : 0;
  }
  return windows;
}

void read_mlp(const Config& config, Model& model) {
  const bool gpt_oss = model.family == "gpt_oss";
  const bool qwen_moe = model.family == "qwen3_moe";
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
  model.top_k =
      config.count(either("num_experts_per_tok", "experts_per_token"), std::min(model.experts, kMostModelTopK));
  model.renormalise = !qwen_moe || config.value("norm_topk_prob", false);
}

}  // namespace

Model parse_config(std::string_view text) {
  const json::Document document = json::parse(text);
  const Config config(*document);
  Model model{.family = read_family(config)};
  model.layers = config.count("num_hidden_layers", kMostLayers);
  model.hidden = config.count("hidden_size", kMostHidden);
  if (model.hidden % 32 != 0)
    throw UsageError(fmt::format("hidden_size must be a multiple of 32, not {}", model.hidden));
  model.vocabulary = config.count("vocab_size", kMostVocabulary);
  model.tied_head = config.value("tie_word_embeddings", false);
  const double usual_epsilon = is_among(model.family, {"mixtral", "phi3", "gpt_oss"}) ? 1e-5 : 1e-6;
  model.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", usual_epsilon));
  read_attention(config, model);
  model.windows = read_windows(config, model);
  read_mlp(config, model);
  model.rope = read_rope(config, model);
  return model;
}

}  // namespace rankbench
