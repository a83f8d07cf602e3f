#include "decode/model/stored_tensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "core/errors.hpp"
#include "decode/model/checkpoint.hpp"
#include "kernels/formats/mxfp4.hpp"

namespace rankbench {
namespace {

using Shape = std::vector<int64_t>;

constexpr int kUsualScaleBlock = 128;

/// A multimodal checkpoint keeps its text model under one of two prefixes.
std::string as_stored(const Checkpoint& checkpoint, const std::string& name) {
  if (checkpoint.tensors().contains("language_model.model.embed_tokens.weight")) return "language_model." + name;
  if (name.starts_with("model.") && checkpoint.tensors().contains("model.language_model.embed_tokens.weight"))
    return "model.language_model" + name.substr(name.find('.'));
  return name;
}

class Finder {
 public:
  Finder(const Model& model, const TensorName& name, std::set<std::string>* used)
      : model_(model), tensors_(model.checkpoint->tensors()), name_(name), used_(used) {}

  [[nodiscard]] StoredRows find() const {
    if (name_.expert >= 0) return model_.family == "gpt_oss" ? gpt_oss_expert() : expert();
    if (model_.family == "phi3") return phi3();
    if (name_.cols == 0) return vector();
    if (name_.module == "linear_attn.conv1d") {
      return {.values = array(name_.scope + name_.module + name_.leaf, {name_.rows, 1, name_.cols}),
              .row_stride = name_.cols,
              .global_cols = name_.cols};
    }
    if (name_.module != "mlp.router" || model_.family == "gpt_oss") return plain(name_.module, name_.rows);
    return plain(has_mixtral_names() ? "block_sparse_moe.gate" : "mlp.gate", name_.rows);
  }

  [[nodiscard]] float cache_scale(char which) const {
    // As compressed-tensors, ModelOpt, vLLM itself, Quark and older exports name it.
    for (const char* pattern :
         {"{0}_scale", "{0}_proj.{0}_scale", "attn.{0}_scale", "{0}_proj.output_scale", "kv_scale"}) {
      const std::string name = name_.scope + "self_attn." + fmt::format(fmt::runtime(pattern), which);
      if (!has(name)) continue;
      const StoredArray scales = array(name, entry(name).shape);
      std::vector<float> values(entry(name).size * 8 / stored_bits(scales.type));
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = scales.at(i);
      if (values.empty() || !std::ranges::all_of(values, [](float scale) { return scale > 0 && std::isnormal(scale); }))
        throw UsageError(fmt::format("the KV cache's scale {} in {} is not a positive number", name, entry(name).file));
      return std::ranges::max(values);
    }
    return 1;
  }

 private:
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] bool has_mixtral_names() const {
    return model_.family == "mixtral" && !has(name_.scope + "mlp.gate.weight");
  }

  [[nodiscard]] const FileTensor& entry(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) throw UsageError(fmt::format("the tensor {} is missing", name));
    if (used_ != nullptr) used_->insert(name);
    return found->second;
  }

  /// `bytes_hold` is what a U8 tensor would mean here, if anything.
  [[nodiscard]] StoredArray array(const std::string& name, const Shape& shape,
                                  std::optional<StoredType> bytes_hold = {}) const {
    static const std::map<std::string, StoredType> kFloats{{"BF16", StoredType::kBfloat16},
                                                           {"F16", StoredType::kFloat16},
                                                           {"F32", StoredType::kFloat32},
                                                           {"F8_E4M3", StoredType::kE4m3}};
    const FileTensor& tensor = entry(name);
    const std::string place = fmt::format("the tensor {} in {}", name, tensor.file);
    if (bytes_hold ? tensor.dtype != "U8" : !kFloats.contains(tensor.dtype)) {
      throw UsageError(
          fmt::format("{} is {:.20}, not {}", place, tensor.dtype, bytes_hold ? "U8" : "BF16, F16, F32 or F8_E4M3"));
    }
    if (tensor.shape != shape) {
      throw UsageError(fmt::format("{} has shape [{:.80}], and the config asks for [{}]", place,
                                   fmt::format("{}", fmt::join(tensor.shape, ", ")), fmt::join(shape, ", ")));
    }
    const StoredType type = bytes_hold ? *bytes_hold : kFloats.at(tensor.dtype);
    const int64_t bytes =
        std::accumulate(shape.begin(), shape.end(), int64_t{ceil_div(stored_bits(type), 8)}, std::multiplies<>());
    if (tensor.size != bytes)
      throw UsageError(fmt::format("{} has {} bytes, and its shape needs {}", place, tensor.size, bytes));
    return {type, tensor.bytes};
  }

  /// One for the tensor, for each row, or for each block.
  void add_fp8_scales(const std::string& weight, int rows, StoredRows& stored) const {
    const std::string name = weight + (has(weight + "_scale_inv") ? "_scale_inv" : "_scale");  // both multiply
    Shape shape = entry(name).shape;
    // ModelOpt keeps an axis of 1 for each of the block's own.
    const bool has_block_axes = shape.size() == 4;
    if (has_block_axes) shape = {shape[0], shape[2]};
    const Shape& stated = model_.checkpoint->scale_block();
    stored.block_rows = shape.empty() || shape[0] == 1 ? rows : 1;
    stored.block_cols = stored.global_cols;
    if (shape.size() == 2 && shape != Shape{1, 1} && shape != Shape{rows, 1}) {
      stored.block_rows = stated.empty() ? kUsualScaleBlock : static_cast<int>(std::min<int64_t>(stated[0], rows));
      stored.block_cols =
          stated.empty() ? kUsualScaleBlock : static_cast<int>(std::min<int64_t>(stated[1], stored.global_cols));
    }
    Shape wanted{ceil_div(rows, stored.block_rows), stored.scales_across()};
    wanted.resize(std::min<size_t>(shape.size(), 2));
    stored.scales = array(name, has_block_axes ? Shape{wanted[0], 1, wanted[1], 1} : wanted);
  }

  /// From a tensor of `rows` rows.
  [[nodiscard]] StoredRows plain(const std::string& module, int rows, int first_row = 0) const {
    const std::string name = name_.scope + module + name_.leaf;
    const int cols = std::max(1, name_.cols);
    StoredRows stored{.values = array(name, name_.cols > 0 ? Shape{rows, cols} : Shape{rows}),
                      .row_stride = cols,
                      .global_cols = cols,
                      .first_row = first_row};
    if (stored.values.type == StoredType::kE4m3) add_fp8_scales(name, rows, stored);
    return stored;
  }

  /// Gains are brought to the form that multiplies.
  [[nodiscard]] StoredRows vector() const {
    StoredRows stored = plain(name_.module, name_.rows);
    if (model_.gains_add_one && name_.module.ends_with("norm") && name_.module != "linear_attn.norm") stored.offset = 1;
    if (name_.module == "router.scale") stored.factor = 1 / std::sqrt(static_cast<float>(name_.rows));
    return stored;
  }

  /// From a tensor that holds every expert's, each of shape `each`.
  [[nodiscard]] StoredArray slice(const std::string& name, Shape each,
                                  std::optional<StoredType> bytes_hold = {}) const {
    each.insert(each.begin(), model_.experts);
    StoredArray stack = array(name, each, bytes_hold);
    if (stack.type == StoredType::kE4m3)
      throw UsageError(fmt::format("{} stacks FP8 experts; rankbench reads them only one to a tensor", name));
    stack.bytes += entry(name).size / model_.experts * name_.expert;
    return stack;
  }

  [[nodiscard]] StoredRows phi3() const {
    const int queries = model_.heads * model_.head_dim;
    const int keys = model_.kv_heads * model_.head_dim;
    if (name_.module == "self_attn.q_proj") return plain("self_attn.qkv_proj", queries + 2 * keys);
    if (name_.module == "self_attn.k_proj") return plain("self_attn.qkv_proj", queries + 2 * keys, queries);
    if (name_.module == "self_attn.v_proj") return plain("self_attn.qkv_proj", queries + 2 * keys, queries + keys);
    if (name_.module == "mlp.gate_proj") return plain("mlp.gate_up_proj", 2 * name_.rows);
    if (name_.module == "mlp.up_proj") return plain("mlp.gate_up_proj", 2 * name_.rows, name_.rows);
    return plain(name_.module, name_.rows);
  }

  [[nodiscard]] std::string projection() const { return name_.module.substr(name_.module.find('.') + 1); }

  [[nodiscard]] std::string of_experts(const std::string& name) const {
    return (model_.dense_beside_experts ? "experts." : "mlp.experts.") + name;
  }

  /// Qwen3-VL ships them so. Of the two stacks, at most one is square.
  [[nodiscard]] bool are_stacks_transposed() const {
    const bool down_tells = model_.hidden != model_.mlp_width;
    const std::string stack = name_.scope + of_experts(down_tells ? "down_proj" : "gate_up_proj");
    return entry(stack).shape == (down_tells ? Shape{model_.experts, model_.mlp_width, model_.hidden}
                                             : Shape{model_.experts, model_.hidden, int64_t{2} * model_.mlp_width});
  }

  [[nodiscard]] StoredRows expert() const {
    if (name_.expert == model_.experts) return plain("mlp.shared_expert." + projection(), name_.rows);
    const bool down = projection() == "down_proj";
    const bool up = projection() == "up_proj";
    const std::string stack = name_.scope + of_experts(down ? "down_proj" : "gate_up_proj");
    if (has(stack)) {
      const int rows = (down ? 1 : 2) * name_.rows;
      const bool is_transposed = are_stacks_transposed();
      return {.values = slice(stack, is_transposed ? Shape{name_.cols, rows} : Shape{rows, name_.cols}),
              .row_stride = is_transposed ? 1 : name_.cols,
              .col_stride = is_transposed ? rows : 1,
              .global_cols = name_.cols,
              .first_row = up ? name_.rows : 0};
    }
    if (!has_mixtral_names()) return plain(of_experts(fmt::format("{}.{}", name_.expert, projection())), name_.rows);
    return plain(fmt::format("block_sparse_moe.experts.{}.w{}", name_.expert, down ? 2 : (up ? 3 : 1)), name_.rows);
  }

  /// As shipped, in MXFP4; or in a float type, transposed.
  [[nodiscard]] StoredRows gpt_oss_expert() const {
    const std::string stack = name_.scope + "mlp.experts." + projection();
    const int rows = name_.rows;
    const int cols = name_.cols;
    if (cols == 0) return {.values = slice(stack + "_bias", {rows}), .row_stride = 1, .global_cols = 1};
    if (has(stack) || (!has(stack + "_blocks") && !has(stack + "_scales"))) {
      return {.values = slice(stack, {cols, rows}), .row_stride = 1, .col_stride = rows, .global_cols = cols};
    }
    const int blocks = ceil_div(cols, Mxfp4::kBlockCols);
    return {.values = slice(stack + "_blocks", {rows, blocks, Mxfp4::kBlockCols / 2}, StoredType::kE2m1),
            .row_stride = blocks * Mxfp4::kBlockCols,
            .global_cols = cols,
            .scales = slice(stack + "_scales", {rows, blocks}, StoredType::kE8m0),
            .block_cols = Mxfp4::kBlockCols};
  }

  const Model& model_;
  const std::map<std::string, FileTensor>& tensors_;
  const TensorName& name_;
  std::set<std::string>* used_;
};

}  // namespace

void refuse_packed_weights(const Checkpoint& checkpoint) {
  constexpr std::pair<std::string_view, const char*> kSigns[] = {{".qweight", "as AWQ and GPTQ do"},
                                                                 {".weight_packed", "as compressed-tensors does"},
                                                                 {".weight_scale_2", "as ModelOpt does NVFP4"},
                                                                 {".weight.absmax", "as bitsandbytes does"},
                                                                 {".SCB", "as bitsandbytes does"},
                                                                 {".W_q", "as HQQ does"},
                                                                 {".codebooks", "as AQLM does"},
                                                                 {".q_weight", "as EXL2 does"},
                                                                 {".trellis", "as EXL3 does"},
                                                                 {".biases", "as MLX does"}};
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    for (const auto& [ending, manner] : kSigns) {
      if (!name.ends_with(ending)) continue;
      throw UsageError(
          fmt::format("it packs its weights into integers, {} ({:.200}), and rankbench loads only BF16, F16, F32, FP8 "
                      "and gpt-oss's "
                      "MXFP4",
                      manner, name));
    }
  }
}

bool has_own_head(const Checkpoint& checkpoint) {
  const auto& tensors = checkpoint.tensors();
  const auto head = tensors.find(as_stored(checkpoint, "lm_head.weight"));
  const auto embedding = tensors.find(as_stored(checkpoint, "model.embed_tokens.weight"));
  if (head == tensors.end() || embedding == tensors.end()) return false;
  const auto bytes_of = [](const FileTensor& tensor) { return std::span(tensor.bytes, tensor.size); };
  return head->second.dtype != embedding->second.dtype ||
         !std::ranges::equal(bytes_of(head->second), bytes_of(embedding->second));
}

bool may_go_unused(const Model& model, std::string_view name) {
  if (!name.ends_with(".weight") && !name.ends_with(".bias")) return true;
  if (name == as_stored(*model.checkpoint, "lm_head.weight")) return true;
  if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
  if (name.starts_with("mtp.")) return model.attention_gates;
  constexpr std::string_view kTowers[] = {"visual.",       "vision_tower.", "multi_modal_projector.",
                                          "embed_vision.", "audio_tower.",  "embed_audio."};
  return !model.wrapper.empty() &&
         std::ranges::any_of(kTowers, [&](std::string_view tower) { return name.starts_with(tower); });
}

StoredRows find_stored(const Model& model, TensorName name, std::set<std::string>* used) {
  std::string& start = name.scope.empty() ? name.module : name.scope;
  start = as_stored(*model.checkpoint, start);
  return Finder(model, name, used).find();
}

float find_cache_scale(const Model& model, int layer, bool of_values) {
  if (!model.checkpoint) return 1;
  const TensorName name{.scope = as_stored(*model.checkpoint, fmt::format("model.layers.{}.", layer))};
  return Finder(model, name, nullptr).cache_scale(of_values ? 'v' : 'k');
}

}  // namespace rankbench
