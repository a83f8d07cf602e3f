// RoPE in a config.json: under `rope_scaling` and beside it, or from transformers 5 on under `rope_parameters`.
#include <cmath>
#include <set>

#include "core/text.hpp"
#include "decode/model/config_keys.hpp"

namespace rankbench {
namespace {

/// Of settings that are given for each type of layer. Those of the types in use must be alike.
Config for_all_layers(const Config& scaling, const Config& config, const Model& model) {
  const auto listed = config.value<std::vector<std::string>>("layer_types", {});
  std::set<std::string> types;
  for (const std::string& type : listed) types.insert(lower_case(type));
  for (int layer = static_cast<int>(listed.size()); layer < model.layers; ++layer)
    types.insert(model.window_of(layer) > 0 ? "sliding_attention" : "full_attention");
  std::set<std::map<std::string_view, std::string>> distinct;
  Config own;
  for (const std::string& type : types) {
    if (!is_object(scaling.find(type))) throw UsageError(fmt::format("RoPE has no settings for {:.40} layers", type));
    own = Config(*scaling.find(type));
    std::map<std::string_view, std::string> texts;
    for (const auto& [key, value] : own.values) texts[key] = json::pack(*value);
    distinct.insert(texts);
  }
  if (distinct.size() > 1) throw UsageError("rankbench does not model RoPE that differs by layer type");
  return own;
}

std::vector<Config> scalings_in(const Config& config) {
  std::vector<Config> scalings;
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (config.has(key))
      scalings.push_back(config.required(key, [](const json::Value& object) { return Config(object); }));
  }
  return scalings;
}

bool is_by_type(const Config& scaling) {
  return std::ranges::any_of(scaling.values, [](const auto& entry) { return is_object(entry.second); });
}

void add_settings(const Config& scaling, Config& settings) {
  for (const auto& [name, value] : scaling.values) {
    if (scaling.has(name)) settings.values[name == "type" && !scaling.has("rope_type") ? "rope_type" : name] = value;
  }
}

/// Those that name no type of layer are for the layers without a window.
Config gemma_settings(const Config& config, const Model& model, bool of_full_layers) {
  static const json::Document kProportional =
      json::parse(R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})");
  const char* type = of_full_layers ? "full_attention" : "sliding_attention";
  Config settings;
  settings.values["max_position_embeddings"] = config.find("max_position_embeddings");
  settings.values["rope_theta"] = config.find(of_full_layers ? "rope_theta" : "rope_local_base_freq");
  const std::vector<Config> scalings = scalings_in(config);
  if (scalings.empty() && of_full_layers && model.family == "gemma4_text")
    add_settings(Config(*kProportional), settings);
  for (const Config& scaling : scalings) {
    if (is_object(scaling.find(type))) add_settings(Config(*scaling.find(type)), settings);
    if (!is_by_type(scaling) && of_full_layers) add_settings(scaling, settings);
  }
  return settings;
}

/// All of RoPE's keys in one place.
Config gather_settings(const Config& config, const Model& model) {
  static const json::Document kGptOss = json::parse(
      R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})");
  static const json::Document kMinistral = json::parse(R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
      "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1})");
  Config settings;
  for (const char* key :
       {"rope_theta", "partial_rotary_factor", "max_position_embeddings", "original_max_position_embeddings"}) {
    if (config.has(key)) settings.values[key] = config.find(key);
  }
  for (const Config& scaling : scalings_in(config))
    add_settings(is_by_type(scaling) ? for_all_layers(scaling, config, model) : scaling, settings);
  if (config.has("rope_parameters") || config.has("rope_scaling")) return settings;
  if (model.family == "gpt_oss") add_settings(Config(*kGptOss), settings);
  if (model.family == "ministral3") add_settings(Config(*kMinistral), settings);
  return settings;
}

/// How far the context is stretched, where the factor may be left out.
void read_stretch(const Config& settings, Rope& rope, std::optional<int> usual_original) {
  const auto longest = [&] { return settings.count("max_position_embeddings", kMostPositions); };
  const char* original = "original_max_position_embeddings";
  rope.original_context =
      settings.has(original) || usual_original ? settings.count(original, kMostPositions, usual_original) : longest();
  rope.factor = settings.has("factor") ? settings.positive("factor") : 1.0 * longest() / rope.original_context;
}

void read_yarn(const Config& settings, Rope& rope) {
  rope.scaling = RopeScaling::kYarn;
  read_stretch(settings, rope, std::nullopt);
  rope.few_turns = settings.positive("beta_slow", 1);
  rope.many_turns = settings.positive("beta_fast", 32);
  rope.whole_pairs = settings.value("truncate", true);
  const double strength = settings.value("mscale", 0.0);
  const double offset = settings.value("mscale_all_dim", 0.0);
  const bool has_both = strength > 0 && offset > 0;
  rope.amplitude = settings.positive(
      "attention_factor", has_both ? yarn_amplitude(rope.factor, strength) / yarn_amplitude(rope.factor, offset)
                                   : yarn_amplitude(rope.factor));
}

void read_llama3(const Config& settings, Rope& rope) {
  rope.scaling = RopeScaling::kLlama3;
  read_stretch(settings, rope, std::nullopt);
  rope.few_turns = settings.positive("low_freq_factor");
  rope.many_turns = settings.positive("high_freq_factor");
  if (rope.many_turns < rope.few_turns) throw UsageError("high_freq_factor is below low_freq_factor");
}

void read_long_rope(const Config& settings, size_t pairs, Rope& rope) {
  rope.scaling = RopeScaling::kLongRope;
  read_stretch(settings, rope, 4096);
  for (const auto& [key, factors] :
       {std::pair{"short_factor", &rope.short_factors}, {"long_factor", &rope.long_factors}}) {
    *factors = settings.required(key, json::list_of(as_positive));
    if (factors->size() != pairs)
      throw UsageError(fmt::format("{} has {} entries for {} rotated pairs", key, factors->size(), pairs));
  }
  const double usual =
      rope.factor > 1 ? std::sqrt(1 + std::log(rope.factor) / std::log(std::max(2, rope.original_context))) : 1;
  rope.amplitude = settings.positive("attention_factor", usual);
}

int read_still_pairs(const Config& settings, const Model& model, int head_dim, bool is_proportional) {
  const double share = settings.positive("partial_rotary_factor", 1);
  const int rotated = static_cast<int>(head_dim * std::min(share, 1.0));
  const bool family_may = model.family == "phi3" || model.attention_gates || is_proportional;
  if (share != 1 && (share > 1 || !family_may || rotated < 4 || rotated % 2 != 0)) {
    throw UsageError(fmt::format("rankbench does not model a partial_rotary_factor of {} in {}", share, model.family));
  }
  return (head_dim - rotated) / 2;
}

Rope rope_of(const Config& settings, const Model& model, int head_dim) {
  const std::string type = lower_case(settings.value<std::string>("rope_type", "default"));
  Rope rope{.is_proportional = type == "proportional" && model.family == "gemma4_text"};
  rope.still_pairs = read_still_pairs(settings, model, head_dim, rope.is_proportional);
  rope.theta =
      settings.positive("rope_theta", model.family == "mixtral" ? 1e6 : (model.family == "gpt_oss" ? 150000 : 10000));
  if (rope.theta <= 1) throw UsageError("rope_theta must be above 1");
  if (type == "longrope" || (model.family == "phi3" && (type == "su" || type == "yarn"))) {
    read_long_rope(settings, head_dim / 2 - rope.still_pairs, rope);
  } else if (type == "yarn") {
    read_yarn(settings, rope);
  } else if (type == "llama3") {
    read_llama3(settings, rope);
  } else if (type == "dynamic") {
    rope.scaling = RopeScaling::kDynamic;
    rope.factor = settings.positive("factor");
    rope.original_context = settings.count("max_position_embeddings", kMostPositions);
  } else if (type == "linear") {
    rope.factor = settings.positive("factor");
  } else if (rope.is_proportional) {
    rope.factor = settings.positive("factor", 1);
  } else if (type != "default") {
    throw UsageError(
        fmt::format("rankbench does not model the rope_type '{:.40}'; it models default, linear, dynamic, yarn, llama3 "
                    "and longrope",
                    type));
  }
  return rope;
}

}  // namespace

void read_rope(const Config& config, Model& model) {
  if (model.full_heads) {
    model.rope = rope_of(gemma_settings(config, model, false), model, model.head_dim);
    model.full_heads->rope = rope_of(gemma_settings(config, model, true), model, model.full_heads->head_dim);
    return;
  }
  const Config settings = gather_settings(config, model);
  model.rope = rope_of(settings, model, model.head_dim);
  if (model.family == "ministral3" && settings.value("llama_4_scaling_beta", 0.0) != 0) {
    model.query_growth = static_cast<float>(settings.positive("llama_4_scaling_beta"));
    model.query_period = settings.count("original_max_position_embeddings", kMostPositions);
  }
}

}  // namespace rankbench
