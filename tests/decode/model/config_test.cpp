#include <fstream>
#include <nlohmann/json.hpp>

#include "decode/engine/footprint.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

using Json = nlohmann::json;

Json config_with(const char* changes) {
  Json config{{"model_type", "llama"},   {"num_hidden_layers", 4},   {"hidden_size", 256},
              {"intermediate_size", 96}, {"num_attention_heads", 4}, {"vocab_size", 100}};
  config.update(Json::parse(changes));
  return config;
}

Model parsed(const char* changes) { return parse_config(config_with(changes).dump()); }

TEST(Config, NullAbsentAndFloatsReadAsACleanFileDoes) {
  const Model clean = parsed("{}");
  EXPECT_EQ(clean.kv_heads, 4);
  EXPECT_EQ(clean.head_dim, 64);
  EXPECT_EQ(parsed(R"({"head_dim": null, "num_key_value_heads": null, "rope_scaling": null, "rope_theta": null,
                       "tie_word_embeddings": null, "attention_bias": null, "layer_types": null, "hidden_act": null})"),
            clean);
  EXPECT_EQ(parsed(R"({"hidden_size": 256.0, "vocab_size": 1e2, "rope_theta": 10000, "model_type": "LLaMA"})"), clean);
}

TEST(Config, ReadsAsPeopleSaveItAndIsNamedAfterItsPlace) {
  const ScratchFolder folder;
  std::string windows = "\xEF\xBB\xBF";
  for (const char letter : config_with("{}").dump(2) + "\n\n")
    windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  for (const auto& [file, path, name] :
       {std::tuple{"My Model<1>/config.json", "My Model<1>/", "my-model-1-"},
        {"a/Other-7B.json", "a/Other-7B.json", "other-7b"},
        {"models--org--Big-1.5/snapshots/abc/config.json", "models--org--Big-1.5/snapshots/abc", "big-1.5"}}) {
    folder.write(file, windows);
    Model model = find_model(folder.path() / path);
    EXPECT_EQ(std::exchange(model.name, ""), name);
    EXPECT_EQ(model, parsed("{}"));
  }
}

TEST(Config, WindowsFollowEachFamilysRules) {
  using Windows = std::vector<int>;
  EXPECT_EQ(parsed(R"({"sliding_window": 9})").windows, Windows{});
  EXPECT_EQ(parsed(R"({"model_type": "mistral", "sliding_window": null})").windows, Windows{});
  EXPECT_EQ(parsed(R"({"model_type": "mistral"})").windows, Windows(4, 4096));
  EXPECT_EQ(parsed(R"({"model_type": "qwen2", "sliding_window": 9})").windows, Windows{});
  EXPECT_EQ(
      parsed(R"({"model_type": "qwen2", "sliding_window": 9, "use_sliding_window": true, "max_window_layers": 3})")
          .windows,
      (Windows{0, 0, 0, 9}));
  EXPECT_EQ(parsed(R"({"model_type": "gpt_oss", "num_local_experts": 4, "experts_per_token": 2})").windows,
            (Windows{128, 0, 128, 0}));
}

TEST(Config, EitherKeyMakesALayerDense) {
  const Model model = parsed(R"({"model_type": "qwen3_moe", "num_hidden_layers": 6, "moe_intermediate_size": 8,
      "num_experts": 2, "num_experts_per_tok": 1, "decoder_sparse_step": 2, "mlp_only_layers": [3, 99]})");
  EXPECT_EQ(model.dense_layers, (std::set{0, 2, 3, 4}));
  EXPECT_EQ(std::pair(model.dense_width, model.mlp_width), std::pair(96, 8));
}

TEST(Config, AWrapperDecidesTheTieAndWhatItsTextModelDoesNotRead) {
  Json config{{"model_type", "qwen3_vl_moe"}, {"tie_word_embeddings", false}};
  config["text_config"] =
      config_with(R"({"model_type": "qwen3_vl_moe_text", "tie_word_embeddings": true, "num_experts": 4,
      "num_experts_per_tok": 2, "moe_intermediate_size": 8, "norm_topk_prob": false, "use_sliding_window": true})");
  const Model model = parse_config(config.dump());
  EXPECT_EQ(std::tuple(model.family, model.wrapper, model.rope.theta), std::tuple("qwen3_moe", "qwen3_vl_moe", 5e5));
  EXPECT_TRUE(model.renormalise && !model.tied_head && model.windows.empty());
}

TEST(Config, RefusesWhatItDoesNotModelByName) {
  const std::pair<const char*, const char*> refusals[] = {
      {R"({"model_type": "mamba"})", "does not model 'mamba'"},
      {R"({"model_type": null})", "'model_type' is missing"},
      {R"({"kv_lora_rank": 512})", "MLA"},
      {R"({"model_type": "qwen3", "layer_types": ["linear_attention"]})", "linear_attention"},
      {R"({"model_type": "qwen3_5_text", "layer_types": ["sliding_attention"]})", "sliding_attention"},
      {R"({"model_type": "qwen3_5_text", "attn_output_gate": false})", "without a gate"},
      {R"({"model_type": "qwen3_5_text", "linear_conv_kernel_dim": 3})", "linear_conv_kernel_dim"},
      {R"({"model_type": "qwen3_5_text", "linear_value_head_dim": 64})", "linear_value_head_dim"},
      {R"({"model_type": "qwen3_5_text", "linear_num_value_heads": 24})", "does not divide"},
      {R"({"model_type": "qwen3_next", "moe_intermediate_size": 8, "num_experts": 2, "num_experts_per_tok": 1})",
       "shared_expert_intermediate_size"},
      {R"({"model_type": "gemma2"})", "does not model 'gemma2'"},
      {R"({"model_type": "gemma3_text", "use_bidirectional_attention": true})", "not causal"},
      {R"({"model_type": "gemma3_text", "attn_logit_softcapping": 50})", "soft-capped attention"},
      {R"({"model_type": "gemma3_text", "hidden_activation": "gelu"})", "hidden_activation 'gelu'"},
      {R"({"model_type": "gemma4_text"})", "an embedding for each layer"},
      {R"({"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "num_kv_shared_layers": 2})",
       "share a KV cache"},
      {R"({"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "per_layer_config": {"0": {"head_dim": 64}}})",
       "heads that differ only"},
      {R"({"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "per_layer_config": {"3": {"skip": true}}})",
       "own skip"},
      {R"({"per_layer_config": {"0": {"head_dim": 64}}})", "settings for each layer"},
      {R"({"final_logit_softcapping": 30})", "soft-capped logits"},
      {R"({"rope_scaling": {"rope_type": "proportional"}})", "rope_type 'proportional'"},
      {R"({"model_type": "qwen3_moe", "moe_intermediate_size": 8, "num_experts": 2, "num_experts_per_tok": 1,
           "decoder_sparse_step": 5})",
       "leave no layer of experts"},
      {R"({"first_k_dense_replace": 1})", "leading dense layers"},
      {R"({"model_type": "qwen3_vl"})", "'text_config' is missing"},
      {R"({"model_type": "qwen3_vl", "text_config": {}})", "text_config: 'num_hidden_layers' is missing"},
      {R"({"model_type": "qwen3_vl", "architectures": ["Qwen3VLForEmbedding"]})", "Qwen3VLForEmbedding"},
      {R"({"model_type": "mistral3", "text_config": {"model_type": "mistral4", "kv_lora_rank": 8}})",
       "'mistral4' with multi-head"},
      {R"({"shared_expert_intermediate_size": 64})", "shared experts"},
      {R"({"hidden_act": "gelu"})", "hidden_act 'gelu'"},
      {R"({"rope_scaling": {"type": "mrope"}})", "rope_type 'mrope'"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"({"rope_scaling": {"rope_type": "longrope", "factor": 2, "short_factor": [1]}})",
       "short_factor has 1 entries"},
      {R"({"rope_scaling": 2})", "rope_scaling: expected an object"},
      {R"({"num_hidden_layers": 1000000000})", "num_hidden_layers: 1000000000 is not a whole number from 1 to 512"},
      {R"({"vocab_size": 1e300})", "vocab_size"},
      {R"({"hidden_size": 256.5})", "hidden_size"},
      {R"({"hidden_size": "256"})", "hidden_size"},
      {R"({"intermediate_size": -4})", "intermediate_size"},
      {R"({"num_attention_heads": 512})", "heads have size 0"},
      {R"({"num_key_value_heads": 3})", "does not divide"},
      {R"({"rms_norm_eps": 0})", "rms_norm_eps"},
      {R"({"tie_word_embeddings": "yes"})", "tie_word_embeddings"},
      {R"({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3})", "num_experts_per_tok"},
      {R"({"model_type": "mistral", "layer_types": ["full_attention"]})", "1 entries for 4 layers"}};
  for (const auto& refusal : refusals)
    EXPECT_TRUE(mentions(refusal_of([&] { parsed(refusal.first); }), refusal.second));
}

TEST(Config, RefusesFilesThatAreNoConfig) {
  const ScratchFolder folder;
  const std::pair<std::string, const char*> files[] = {{"", "it is empty"},
                                                       {"[1]", "expected an object"},
                                                       {R"({"model_type": "lla)", "cut short"},
                                                       {std::string("\xFF\xFE{\0}\0", 6), "UTF-16"},
                                                       {std::string(1'000'000, '['), "nested more than 32 deep"},
                                                       {std::string(5'000'000, ' '), "over the limit of 4 MiB"}};
  for (const auto& [text, cause] : files) {
    folder.write("config.json", text);
    EXPECT_TRUE(mentions(refusal_of([&] { find_model(folder.path()); }), cause));
  }
}

TEST(Config, AnyValueUnderAnyKeyIsRefusedOrGivesASoundModel) {
  const Json values =
      Json::parse(R"([null, 0, 1, -1, 3, 0.5, 512, 65536, 1e18, "", "x", true, [], [1], {}, {"type": "yarn"}])");
  std::vector<Json> wholes{
      config_with(R"({"model_type": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 32,
      "num_key_value_heads": 2, "sliding_window": 4, "layer_types": null, "rope_theta": 50, "rope_scaling": null,
      "text_config": null, "max_position_embeddings": 9, "attention_bias": true, "rms_norm_eps": 0.1})")};
  for (const char* name : {"qwen3-next", "qwen3.5-moe", "gemma3", "gemma4-moe"}) {
    const Json config = Json::parse(std::ifstream(checkpoint_folder(name) + "/config.json"));
    wholes.push_back(config.value("text_config", config));
  }
  for (const Json& whole : wholes) {
    for (const auto& entry : whole.items()) {
      for (const Json& value : values) {
        Json config = whole;
        config[entry.key()] = value;
        refusal_of([&] {
          const Model model = parse_config(config.dump());
          EXPECT_GT(footprint_of({.model = model, .shard = shard_of(model, {}, 0)}).parameters_per_token, 0) << config;
          for (const Heads& heads : model.kinds_of_heads()) {
            EXPECT_TRUE(std::ranges::all_of(heads.rope.table(heads.head_dim, 3), [](float angle) {
              return std::isfinite(angle);
            })) << config;
          }
        });
      }
    }
  }
}

TEST(Config, PublishedFilesGiveThePublishedCountsAndThePresets) {
  const char* data = std::getenv("RANKBENCH_SHARED_DATA");
  if (data == nullptr) GTEST_SKIP() << "RANKBENCH_SHARED_DATA is not set";
  const auto read = [&](const std::string& name) {
    return find_model(std::string(data) + "/configs/" + name + ".json");
  };
  const std::tuple<const char*, int64_t, int64_t> counts[] = {
      {"gpt-oss-20b", 20'914'757'184, 3'608'307'264},
      {"gpt-oss-120b", 116'829'156'672, 5'132'849'472},
      {"Llama-3.1-8B", 8'030'261'248, 7'504'924'672},
      {"Llama-3.1-70B", 70'553'706'496, 69'503'033'344},
      {"Llama-3.2-1B", 1'235'814'400, 1'235'814'400},
      {"Qwen3-8B", 8'190'735'360, 7'568'405'504},
      {"Qwen3-30B-A3B", 30'532'122'624, 3'041'867'776},
      {"Qwen3-30B-A3B-FP8", 30'532'122'624, 3'041'867'776},
      {"Qwen2.5-7B", 7'615'616'512, 7'070'619'136},
      {"Mixtral-8x7B", 46'702'792'704, 12'748'853'248},
      {"Phi-3-mini-128k", 3'821'079'552, 3'722'578'944},
      {"Qwen3-VL-32B-Instruct", 32'762'123'264, 31'984'210'944},
      {"Devstral-Small-2-24B-Instruct", 23'572'403'200, 22'901'314'560},
      {"Qwen3.5-27B", 26'895'998'464, 25'624'600'064},
      {"Qwen3.5-35B-A3B", 34'660'610'688, 2'946'429'568},
      {"Qwen3-Next-80B-A3B", 79'674'391'296, 3'563'764'480},
      {"Gemma-3-1B", 999'885'952, 999'885'952},
      {"Gemma-3-27B", 27'009'346'304, 27'009'346'304},
      {"gemma-4-26B-A4B", 25'233'141'760, 3'822'530'560}};
  int presets = 0;
  for (const auto& [name, parameters, per_token] : counts) {
    const Model model = read(name);
    const Footprint footprint = footprint_of({.model = model, .shard = shard_of(model, {}, 0)});
    EXPECT_EQ(footprint.parameters, parameters) << name;
    EXPECT_EQ(footprint.parameters_per_token, per_token) << name;
    presets += static_cast<int>(std::count(preset_models().begin(), preset_models().end(), model));
  }
  EXPECT_EQ(presets, 11);
  EXPECT_TRUE(mentions(refusal_of([&] { read("DeepSeek-V3"); }), "'deepseek_v3' with multi-head latent attention"));
  EXPECT_TRUE(
      mentions(refusal_of([&] { read("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"); }), "'nemotron_h' with Mamba layers"));
}

TEST(Config, DraftRewardAndEmbeddingModelsAreNotTakenForLanguageModels) {
  for (const std::string name : {"LlamaForCausalLMEagle3", "LlamaForSequenceClassification", "LlamaModel"}) {
    const std::string changes = Json{{"architectures", {name}}}.dump();
    EXPECT_TRUE(mentions(refusal_of([&] { parsed(changes.c_str()); }), name));
  }
  EXPECT_TRUE(mentions(refusal_of([] { parsed(R"({"architectures": ["LlamaForCausalLM"], "draft_vocab_size": 32})"); }),
                       "a draft head"));
  EXPECT_EQ(parsed(R"({"architectures": ["LLaMAForCausalLM"]})"), parsed(R"({"architectures": null})"));
}

TEST(Config, PythonsInfinityMattersOnlyWhereItIsRead) {
  const auto with = [](const std::string& member) {
    return parse_config("{" + member + ", " + config_with("{}").dump().substr(1));
  };
  EXPECT_EQ(with(R"("limits": [-Infinity,Infinity, NaN], "note": "NaN \" Infinity")"), parsed("{}"));
  EXPECT_TRUE(mentions(refusal_of([&] { with(R"("rope_theta": Infinity)"); }), "rope_theta: \"Infinity\" is not"));
}

TEST(Config, RopeByLayerTypeIsReadIfTheLayersAgree) {
  const Json yarn =
      Json::parse(R"({"rope_type": "yarn", "factor": 4, "rope_theta": 1e6, "original_max_position_embeddings": 64})");
  Json config = config_with(R"({"model_type": "qwen3", "sliding_window": 8, "max_window_layers": 2})");
  config["rope_parameters"] = yarn;
  const Model flat = parse_config(config.dump());
  config["rope_parameters"] = {{"full_attention", yarn}, {"sliding_attention", {{"rope_theta", 10}}}};
  EXPECT_EQ(parse_config(config.dump()), flat);
  config["use_sliding_window"] = true;
  EXPECT_TRUE(mentions(refusal_of([&] { parse_config(config.dump()); }), "differs by layer type"));
}

TEST(Config, SixteenShardsReplicateEightKvHeads) {
  const Model model = parsed(R"({"num_attention_heads": 16, "num_key_value_heads": 8})");
  const Shard shard = shard_of(model, {16}, 11);
  EXPECT_EQ(std::tuple(shard.share_of(16).first, shard.share_of(8).first, shard.share_of(8).count),
            std::tuple(11, 5, 1));
}

}  // namespace
}  // namespace rankbench
