#include <nlohmann/json.hpp>

#include <cstring>

#include "decode/blocks/step_check.hpp"
#include "decode/model/stored_tensors.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

using Json = nlohmann::json;

constexpr const char* kFile = "model.safetensors";
constexpr const char* kDown = "model.layers.1.mlp.down_proj.weight";

/// A copy of a fixture, to damage.
class Copy : public ScratchFolder {
 public:
  explicit Copy(const std::string& name) { std::filesystem::copy(checkpoint_folder(name), path()); }

  void edit_header(const std::function<void(Json&)>& edit) const {
    const std::string bytes = read(kFile);
    uint64_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof length);
    Json header = Json::parse(bytes.substr(sizeof length, length));
    edit(header);
    const std::string text = header.dump();
    write(kFile, to_bytes(std::vector<uint64_t>{text.size()}) + text + bytes.substr(sizeof length + length));
  }

  void add_floats(const std::string& name, const std::vector<float>& values) const {
    edit_header([&](Json& header) {
      size_t end = 0;
      for (const Json& tensor : header)
        end = tensor.contains("data_offsets") ? std::max<size_t>(end, tensor["data_offsets"][1]) : end;
      header[name] = {{"dtype", "F32"}, {"shape", {values.size()}}, {"data_offsets", {end, end + 4 * values.size()}}};
    });
    write(kFile, read(kFile) + to_bytes(values));
  }

  [[nodiscard]] std::string refusal() const {
    return refusal_of([&] { find_model(path()); });
  }
};

TEST(Checkpoint, AFileCutAnywhereIsNamed) {
  const Copy copy("llama");
  const std::string whole = copy.read(kFile);
  for (const size_t size : {size_t{0}, size_t{5}, size_t{8}, size_t{500}, whole.size() / 2, whole.size() - 1}) {
    copy.write(kFile, whole.substr(0, size));
    EXPECT_TRUE(mentions(copy.refusal(), kFile));
    EXPECT_TRUE(mentions(copy.refusal(), "truncated"));
  }
}

TEST(Checkpoint, MissingMisshapenAndStrayTensorsAreNamed) {
  using Edit = void (*)(Json&);
  const std::pair<Edit, const char*> edits[] = {
      {[](Json& header) { header.erase(kDown); }, "down_proj.weight is missing"},
      {[](Json& header) {
         header[kDown]["shape"] = {32, 64};
       },
       "has shape [32, 64], and the config asks for [64, 40]"},
      {[](Json& header) { header[kDown]["dtype"] = "I32"; }, "down_proj.weight in model.safetensors is I32"},
      {[](Json& header) { header[kDown]["dtype"] = "F32"; }, "has 2560 bytes, and its shape needs 10240"},
      {[](Json& header) {
         header[kDown]["data_offsets"] = {9, 1};
       },
       "down_proj.weight: its data_offsets"},
      {[](Json& header) {
         header[kDown]["data_offsets"] = {-1, 1};
       },
       "down_proj.weight: data_offsets"},
      {[](Json& header) { header.erase(std::string(kDown) + "_scale"); }, "down_proj.weight_scale is missing"},
      {[](Json& header) {
         header[std::string(kDown) + "_scale"]["shape"] = {7, 1};
       },
       "weight_scale in model.safetensors has shape [7, 1]"},
      {[](Json& header) { header["model.layers.2.mlp.down_proj.weight"] = header[kDown]; },
       "layers.2.mlp.down_proj.weight in model.safetensors has no place"}};
  for (const auto& [edit, cause] : edits) {
    const Copy copy("llama-fp8");
    copy.edit_header(edit);
    EXPECT_TRUE(mentions(copy.refusal(), cause));
  }
}

TEST(Checkpoint, ShardsAreFoundWithOrWithoutTheirIndex) {
  const Copy copy("mixtral");
  const std::string shard = "model-00002-of-00003.safetensors";
  const std::string index = "model.safetensors.index.json";
  copy.write(index, "\xEF\xBB\xBF" + copy.read(index));
  EXPECT_TRUE(find_model(copy.path()).checkpoint);
  EXPECT_FALSE(find_model(copy.path() / "config.json").checkpoint);

  const std::string bytes = copy.read(shard);
  copy.write(shard, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(mentions(copy.refusal(), shard + ": it is a Git LFS pointer"));
  std::filesystem::remove(copy.path() / shard);
  EXPECT_TRUE(mentions(copy.refusal(), shard + ": No such file"));
  copy.write(index, R"({"weight_map": {"a": "../other.safetensors"}})");
  EXPECT_TRUE(mentions(copy.refusal(), "is not a file of this folder"));
  std::filesystem::remove(copy.path() / index);
  EXPECT_TRUE(mentions(copy.refusal(), "is missing"));
  copy.write(shard, bytes);
  EXPECT_TRUE(find_model(copy.path()).checkpoint);
}

TEST(Checkpoint, OtherKindsOfWeightsAreNotTakenForNone) {
  const Copy copy("llama");
  std::filesystem::rename(copy.path() / kFile, copy.path() / "pytorch_model.bin");
  EXPECT_TRUE(mentions(copy.refusal(), "pytorch_model.bin is not a safetensors file"));
}

/// Shards of `down` divide its rows, so a scale that covered only a shard's columns would show.
TEST(Shards, HoldTheSameQuantisedModelAtEveryDegree) {
  for (const std::string& name :
       {std::string("tiny-moe"), checkpoint_folder("qwen3"), checkpoint_folder("gpt-oss-mxfp4")}) {
    for (const char* precision : {"bf16", "fp8", "mxfp4"}) {
      const auto row = [&](int degree, int index) {
        const DecodeSpec spec = spec_of(name, "tp" + std::to_string(degree) + ":" + precision, 0, 1, index);
        std::vector<double> values =
            reference::TensorRows(tensor_of(spec, "model.layers.1.mlp.down_proj.weight"), spec.model.stored_mlps() - 1)
                .row(5);
        const int used = mlp_share(spec.model.mlp_width, spec.arm, index).columns.count;
        EXPECT_TRUE(std::all_of(values.begin() + used, values.end(), [](double value) { return value == 0; }));
        values.resize(used);
        return values;
      };
      for (const int degree : valid_degrees(find_model(name))) {
        std::vector<double> joined;
        for (int index = 0; index < degree; ++index) std::ranges::copy(row(degree, index), std::back_inserter(joined));
        EXPECT_EQ(joined, row(1, 0)) << name << " " << precision << " TP" << degree;
      }
    }
  }
}

std::vector<double> stored_row(const Copy& copy, const std::function<Tensor(const DecodeSpec&)>& choose) {
  return reference::TensorRows(choose(spec_of(copy.path(), "tp1:bf16", 0)), 0).row(5);
}

TEST(Checkpoint, AStoredHeadIsUsedThoughTheConfigSaysTiedUnlessItIsACopy) {
  const Copy copy("qwen3");
  const auto head = [](const DecodeSpec& spec) { return EndTensors(TensorMaker(spec)).head; };
  const std::vector<double> own = stored_row(copy, head);
  Json config = Json::parse(copy.read("config.json"));
  config["tie_word_embeddings"] = true;
  copy.write("config.json", config.dump());
  EXPECT_EQ(stored_row(copy, head), own);
  copy.edit_header([](Json& header) { header["lm_head.weight"] = header["model.embed_tokens.weight"]; });
  EXPECT_TRUE(find_model(copy.path()).tied_head);
}

TEST(Checkpoint, OnlyTheVisionOfAMultimodalModelMayGoUnused) {
  for (const auto& [name, stray, is_refused] : {std::tuple{"qwen3-vl", "model.visual.more.weight", false},
                                                {"qwen3-vl", "model.language_model.layers.2.mlp.up_proj.weight", true},
                                                {"qwen3", "model.visual.more.weight", true}}) {
    const Copy copy(name);
    copy.edit_header([added = stray](Json& header) { header[added] = header.back(); });
    EXPECT_EQ(copy.refusal().find("has no place") != std::string::npos, is_refused) << name << " " << stray;
  }
}

TEST(Checkpoint, BlockScalesMayHaveFourAxes) {
  const Copy copy("qwen3-moe-fp8");
  const auto qkv = [](const DecodeSpec& spec) { return tensor_of(spec, "model.layers.0.self_attn.q_proj.weight"); };
  const std::vector<double> plain = stored_row(copy, qkv);
  int scales = 0;
  copy.edit_header([&](Json& header) {
    for (const auto& [name, tensor] : header.items()) {
      if (name.find("_scale") == std::string::npos) continue;
      tensor["shape"] = {tensor["shape"][0], 1, tensor["shape"][1], 1};
      ++scales;
    }
  });
  EXPECT_GT(scales, 0);
  EXPECT_EQ(stored_row(copy, qkv), plain);
}

TEST(Checkpoint, GivesTheKvCachesScalesUnderEachOfTheirNames) {
  for (const auto& [leaf, of_keys, of_values] : {std::tuple{"k_scale", 0.5F, 1.0F},
                                                 {"v_proj.v_scale", 1.0F, 0.5F},
                                                 {"attn.k_scale", 0.5F, 1.0F},
                                                 {"v_proj.output_scale", 1.0F, 0.5F},
                                                 {"kv_scale", 0.5F, 0.5F}}) {
    const Copy copy("llama");
    copy.add_floats(std::string("model.layers.1.self_attn.") + leaf, {0.25F, 0.5F});
    const Model model = find_model(copy.path());
    EXPECT_EQ(find_cache_scale(model, 1, false), of_keys) << leaf;
    EXPECT_EQ(find_cache_scale(model, 1, true), of_values) << leaf;
    EXPECT_EQ(find_cache_scale(model, 0, false), 1) << leaf;
  }
  for (const float scale : {0.0F, -1.0F, NAN, INFINITY}) {
    const Copy copy("llama");
    copy.add_floats("model.layers.0.self_attn.k_scale", {scale});
    EXPECT_TRUE(mentions(refusal_of([&] { blocks_of(TensorMaker(spec_of(copy.path(), "tp1:bf16+fp8-kv", 1))); }),
                         "self_attn.k_scale in model.safetensors is not a positive number"));
  }
}

TEST(Checkpoint, AnFp8CacheHoldsItsValuesOverTheirScale) {
  const Copy copy("llama");
  copy.add_floats("model.layers.0.self_attn.k_scale", {0.125F});
  copy.add_floats("model.layers.0.self_attn.v_scale", {0.03F});
  const std::unique_ptr<Device> cpu = open_cpu(1);
  const auto first_head = [&](const char* arm, bool of_values) {
    const FilledDecoder decoder(*cpu, spec_of(copy.path(), arm, 0));
    static_cast<void>(decoder.forced_step(*open_disconnected(*cpu), 0));
    const uint8_t* codes = decoder.state().states.data() + (of_values ? decoder.state().state_offsets[1] / 2 : 0);
    return reference::decode_row(decoder.spec().arm.cache_precision(), codes, decoder.spec().model.head_dim);
  };
  for (const bool of_values : {false, true}) {
    const auto scaled = [&](double code) { return code * (of_values ? 0.03 : 0.125); };
    EXPECT_LT(
        relative_distance(each_of(first_head("tp1:bf16+fp8-kv", of_values), scaled), first_head("tp1:bf16", of_values)),
        0x1p-4);
  }
}

TEST(Checkpoint, PackedWeightsAreRefusedAsSuchAndTheirConfigStillWorks) {
  for (const auto& [leaf, method] : {std::pair{"qweight", "AWQ"}, {"weight_packed", "compressed-tensors"}}) {
    const Copy copy("llama");
    copy.edit_header([&, leaf = leaf](Json& header) {
      header[std::string("model.layers.1.mlp.down_proj.") + leaf] = header[kDown];
      header.erase(kDown);
    });
    EXPECT_TRUE(mentions(copy.refusal(), method));
    EXPECT_EQ(find_model(copy.path() / "config.json").layers, 2);
  }
}

}  // namespace
}  // namespace rankbench
