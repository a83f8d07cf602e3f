// A config.json's RoPE, which is under `rope_scaling` and beside it, or from transformers 5 on under `rope_parameters`.
#include <algorithm>

#include "core/text.hpp"
#include "decode/model/config_fields.hpp"

namespace rankbench {
namespace {

using json_fields::find;

/// Of settings that are given for each type of layer. Those of the types in use must be alike.
const Json& for_all_layers(const Json& scaling, const Json& config, const Model& model) {
  auto types = value_in<std::vector<std::string>>(config, "layer_types", {});
  for (int layer = static_cast<int>(types.size()); layer < model.layers; ++layer)
    types.emplace_back(model.window_of(layer) > 0 ? "sliding_attention" : "full_attention");
  const Json* first = nullptr;
  for (const std::string& type : types) {
    const Json* own = find(scaling, lower_case(type).c_str());
    if (own == nullptr || !own->is_object())
      throw UsageError(fmt::format("RoPE has no settings for {:.40} layers", type));
    if (first != nullptr && *own != *first)
      throw UsageError("rankbench does not model RoPE that differs by layer type");
    first = own;
  }
  return *first;
}

/// All of RoPE's keys in one object.
Json gather_settings(const Json& config, const Model& model) {
  Json settings = Json::object();
  for (const char* key :
       {"rope_theta", "partial_rotary_factor", "max_position_embeddings", "original_max_position_embeddings"}) {
    if (const Json* value = find(config, key)) settings[key] = *value;
  }
  bool found = false;
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Json* scaling = find(config, key);
    if (scaling == nullptr) continue;
    if (!scaling->is_object())
      throw UsageError(fmt::format("{}: expected an object, found {}", key, scaling->type_name()));
    if (std::ranges::any_of(*scaling, &Json::is_object)) scaling = &for_all_layers(*scaling, config, model);
    for (const auto& [name, value] : scaling->items()) {
      if (!value.is_null())
        settings[name == "type" && find(*scaling, "rope_type") == nullptr ? "rope_type" : name] = value;
    }
    found = true;
  }
  if (!found && model.family == "gpt_oss") {
    settings.update(
        {{"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {"original_max_position_embeddings", 4096}});
  }
  return settings;
}

/// How far the context is stretched, where the factor may be left out.
void read_stretch(const Json& settings, Rope& rope, std::optional<int> usual_original) {
  const auto longest = [&] { return count_in(settings, "max_position_embeddings", kMostPositions); };
  const char* original = "original_max_position_embeddings";
  rope.original_context = find(settings, original) != nullptr || usual_original
                              ? count_in(settings, original, kMostPositions, usual_original)
                              : longest();
  rope.factor =
      find(settings, "factor") != nullptr ? positive_in(settings, "factor") : 1.0 * longest() / rope.original_context;
}

void read_yarn(const Json& settings, Rope& rope) {
  rope.scaling = RopeScaling::kYarn;
  read_stretch(settings, rope, std::nullopt);
  rope.few_turns = positive_in(settings, "beta_slow", 1);
  rope.many_turns = positive_in(settings, "beta_fast", 32);
  rope.whole_pairs = value_in(settings, "truncate", true);
  const double strength = value_in(settings, "mscale", 0.0);
  const double offset = value_in(settings, "mscale_all_dim", 0.0);
  const bool has_both = strength > 0 && offset > 0;
  rope.amplitude = positive_in(settings, "attention_factor",
                               has_both ? yarn_amplitude(rope.factor, strength) / yarn_amplitude(rope.factor, offset)
                                        : yarn_amplitude(rope.factor));
}

void read_llama3(const Json& settings, Rope& rope) {
  rope.scaling = RopeScaling::kLlama3;
  read_stretch(settings, rope, std::nullopt);
  rope.few_turns = positive_in(settings, "low_freq_factor");
  rope.many_turns = positive_in(settings, "high_freq_factor");
  if (rope.many_turns < rope.few_turns) throw UsageError("high_freq_factor is below low_freq_factor");
}

void read_long_rope(const Json& settings, size_t pairs, Rope& rope) {
  rope.scaling = RopeScaling::kLongRope;
  read_stretch(settings, rope, 4096);
  for (const auto& [key, factors] :
       {std::pair{"short_factor", &rope.short_factors}, {"long_factor", &rope.long_factors}}) {
    *factors = json_fields::required(settings, key, json_fields::list_of(as_positive));
    if (factors->size() != pairs)
      throw UsageError(fmt::format("{} has {} entries for {} rotated pairs", key, factors->size(), pairs));
  }
  const double usual =
      rope.factor > 1 ? std::sqrt(1 + std::log(rope.factor) / std::log(std::max(2, rope.original_context))) : 1;
  rope.amplitude = positive_in(settings, "attention_factor", usual);
}

int read_still_pairs(const Json& settings, const Model& model) {
  const double share = positive_in(settings, "partial_rotary_factor", 1);
  const int rotated = static_cast<int>(model.head_dim * std::min(share, 1.0));
  if (share != 1 && (share > 1 || model.family != "phi3" || rotated < 4 || rotated % 2 != 0)) {
    throw UsageError(fmt::format("rankbench does not model a partial_rotary_factor of {} in {}", share, model.family));
  }
  return (model.head_dim - rotated) / 2;
}

}  // namespace

Rope read_rope(const Json& config, const Model& model) {
  const Json settings = gather_settings(config, model);
  Rope rope{.still_pairs = read_still_pairs(settings, model)};
  rope.theta = positive_in(settings, "rope_theta",
                           model.family == "mixtral" ? 1e6 : (model.family == "gpt_oss" ? 150000 : 10000));
  if (rope.theta <= 1) throw UsageError("rope_theta must be above 1");
  const std::string type = lower_case(value_in<std::string>(settings, "rope_type", "default"));
  if (type == "longrope" || (model.family == "phi3" && (type == "su" || type == "yarn"))) {
    read_long_rope(settings, model.head_dim / 2 - rope.still_pairs, rope);
  } else if (type == "yarn") {
    read_yarn(settings, rope);
  } else if (type == "llama3") {
    read_llama3(settings, rope);
  } else if (type == "dynamic") {
    rope.scaling = RopeScaling::kDynamic;
    rope.factor = positive_in(settings, "factor");
    rope.original_context = count_in(settings, "max_position_embeddings", kMostPositions);
  } else if (type == "linear") {
    rope.factor = positive_in(settings, "factor");
  } else if (type != "default") {
    throw UsageError(
        fmt::format("rankbench does not model the rope_type '{:.40}'; it models default, linear, dynamic, yarn, llama3 "
                    "and longrope",
                    type));
  }
  return rope;
}

}  // namespace rankbench
