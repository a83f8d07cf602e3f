// Chooses the kernels for a Project or a FeedForward. One token takes one fused kernel a matrix. More are staged,
// multiplied and ended: by our own tiles, or by cuBLASLt where a dense matrix meets many tokens. No launch
// waits for the device.
#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/gemm/gemm.hpp"
#include "kernels/linear/linear.hpp"
#include "kernels/linear/token_kernels.hpp"
#include "kernels/weights/row_layout.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kLeastStepsASplit = 4;

/// Hands out parts of the scratch memory. Without any, it only adds up their sizes.
class Carver {
 public:
  explicit Carver(void* memory) : start_(static_cast<uint8_t*>(memory)) {}

  template <class T = uint8_t>
  T* take(int64_t count) {
    const int64_t offset = std::exchange(bytes_, bytes_ + round_up<int64_t>(count * int64_t{sizeof(T)}, 256));
    return start_ != nullptr ? reinterpret_cast<T*>(start_ + offset) : nullptr;
  }

  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  uint8_t* start_;
  int64_t bytes_ = 0;
};

/// The quads of BF16 inputs that a piece of weights meets, if it must be decoded first; otherwise 0.
int decoded_parts(const Weights& weights, const TokenInputs& inputs) {
  return weights.format == kBf16 || inputs.in_fp8 ? 0 : col_multiple(weights.format) / col_multiple(kBf16);
}

bool suits_wgmma(const Gpu& gpu, int64_t rows) { return gpu.uses_wgmma() && rows % 4 == 0; }

Grouping lay_out_grouping(const Gpu& gpu, const Router& router, const Weights& weights, const TokenInputs& inputs,
                          Carver& memory) {
  Grouping grouping{router, inputs.tokens};
  const int assignments = grouping.assignments();
  const int most =
      suits_wgmma(gpu, weights.rows) ? kMostWgmmaTokens / (decoded_parts(weights, inputs) > 0 ? 2 : 1) : kMostMmaTokens;
  // Room for twice an expert's usual load, so that few need a second tile.
  const auto wanted = static_cast<unsigned>(std::min(inputs.tokens, ceil_div(2 * assignments, router.experts)));
  grouping.tile_tokens = std::clamp(static_cast<int>(std::bit_ceil(wanted)), kLeastTileTokens, most);
  grouping.most_tiles = ceil_div(inputs.tokens, grouping.tile_tokens);
  if (!grouping.is_routed()) return grouping;
  grouping.most_tiles = std::min(assignments, router.experts + assignments / grouping.tile_tokens);
  grouping.weights = memory.take<float>(assignments);
  grouping.places = memory.take<int32_t>(assignments);
  grouping.assignments_at = memory.take<int32_t>(assignments);
  grouping.tiles = memory.take<TokenTile>(grouping.most_tiles);
  return grouping;
}

/// One matrix's share of the scratch memory, and its launches.
class Multiplier {
 public:
  Multiplier(Gpu& gpu, const Weights& weights, const Grouping& grouping, const TokenInputs& inputs,
             const Ending& ending, Carver& memory)
      : gpu_(gpu),
        job_{weights,
             grouping,
             {const_cast<Bf16Bits*>(inputs.values), nullptr, inputs.in_fp8, weights.cols},
             {},
             ending},
        inputs_(inputs),
        way_(choose_way()) {
    const int64_t places = grouping.assignments();
    StagedInputs& staged = job_.inputs;
    if (way_ == Way::kWgmma) staged.shuffled_parts = decoded_parts(weights, inputs);
    if (staged.shuffled_parts > 0) staged.cols = round_up(weights.cols, kStepPieces * col_multiple(weights.format));
    if (is_staged()) {
      staged.values = memory.take(places * staged.row_bytes());
      staged.scales = memory.take<float>(places);
    }
    if (way_ == Way::kWgmma) return;
    Products& products = job_.products;
    products = {nullptr, way_ == Way::kLibrary && inputs.are_prompts, way_ == Way::kMma ? splits_to_fill() : 1,
                round_up(job_.rows(), 8)};
    products.values =
        memory.take(products.splits * places * (products.in_bf16 ? kBf16 : kF32).row_bytes(products.pitch));
  }

  [[nodiscard]] const Multiplication& job() const { return job_; }

  /// Has `earlier` stage its activations for this matrix as it makes them, where that needs no scale.
  void take_inputs_from(Multiplier& earlier) {
    if (earlier.way_ != Way::kWgmma || !is_staged() || inputs_.in_fp8) return;
    job_.inputs.scales = nullptr;
    earlier.job_.ending.staged = job_.inputs;
    are_inputs_given_ = true;
  }

  [[nodiscard]] Launch prepare() const {
    const Launch stage = is_staged() && !are_inputs_given_ ? prepare_staging(gpu_, job_, inputs_) : [] {};
    if (way_ == Way::kLibrary) return in_sequence({stage, prepare_library()});
    if (way_ == Way::kWgmma) return in_sequence({stage, prepare_wgmma_tiles(gpu_, job_)});
    return in_sequence({stage, prepare_mma_tiles(gpu_, job_), prepare_ending(gpu_, job_)});
  }

 private:
  enum class Way { kMma, kWgmma, kLibrary };

  /// The limits are where cuBLASLt gets ahead on an H100. A router's few rows keep their f32 sums.
  [[nodiscard]] Way choose_way() const {
    const bool library_can = !job_.grouping.is_routed() && decoded_parts(job_.weights, inputs_) == 0 &&
                             job_.rows() % 8 == 0 && job_.rows() > kTileRows;
    const int most_by_mma = inputs_.in_fp8 ? 16 : 32;
    if (library_can && job_.grouping.tokens > (gpu_.uses_wgmma() ? 64 : most_by_mma)) return Way::kLibrary;
    return suits_wgmma(gpu_, job_.rows()) ? Way::kWgmma : Way::kMma;
  }

  [[nodiscard]] bool is_staged() const {
    return job_.grouping.is_routed() || inputs_.norm_gain != nullptr || inputs_.in_fp8 ||
           job_.inputs.shuffled_parts > 0;
  }

  [[nodiscard]] int splits_to_fill() const {
    const int steps = ceil_div(RowLayout::of(job_.weights.format, job_.weights.cols).pieces, kStepPieces);
    const int blocks = ceil_div(job_.rows(), kTileRows) * job_.grouping.most_tiles;
    const int splits = std::clamp(2 * gpu_.limits().multiprocessors / blocks, 1, ceil_div(steps, kLeastStepsASplit));
    return ceil_div(steps, ceil_div(steps, splits));
  }

  [[nodiscard]] Launch prepare_library() const {
    const Recipe recipe = inputs_.in_fp8 ? kPlainFp8 : kPlainBf16;
    Gemm op{.left = {recipe, job_.grouping.tokens, job_.weights.cols, job_.inputs.values},
            .right = {recipe, job_.rows(), job_.weights.cols, job_.weights.data}};
    if (Launch whole = prepare_library_ending(op)) return whole;
    if (job_.products.in_bf16) {
      op.out = static_cast<Bf16Bits*>(job_.products.values);
    } else {
      op.wide_out = static_cast<float*>(job_.products.values);
    }
    return in_sequence({gpu_.prepare(op), prepare_ending(gpu_, job_)});
  }

  /// Empty unless the library can scale the sums and write the stream itself, which saves a pass over them.
  [[nodiscard]] Launch prepare_library_ending(Gemm op) const {
    const VectorOutput& output = job_.ending.output;
    if (output.stream == nullptr || job_.weights.bias != nullptr || (is_staged() && !inputs_.in_fp8)) return {};
    if (inputs_.in_fp8) {
      op.left.recipe = op.right.recipe = Recipe::named("fp8-row");
      op.left.scales = job_.inputs.scales;
      op.right.scales = job_.weights.row_scales;
    }
    const auto writing_to = [&](Bf16Bits* out) {
      op.out = out;
      op.addend = output.add_to_stream ? out : nullptr;
      return op;
    };
    const GemmOffer offer = gpu_.prepare(GemmQuery{writing_to(static_cast<Bf16Bits*>(job_.products.values))});
    if (offer.algorithms == 0 || !offer.obstacle.empty()) return {};
    gpu_.prepare(op);  // since autotuning overwrites the output
    return gpu_.prepare(writing_to(output.stream));
  }

  Gpu& gpu_;
  Multiplication job_;
  TokenInputs inputs_;
  Way way_;
  bool are_inputs_given_ = false;
};

/// Where the down matrices write: a token's experts lie in different tiles, so a later kernel must sum over them.
VectorOutput lay_out_terms(const FeedForward& op, const Grouping& grouping, Carver& memory) {
  const int64_t count = int64_t{grouping.assignments()} * op.gate_up.cols;
  if (!grouping.is_routed()) return op.output;
  if (op.inputs.are_prompts) return {.stream = memory.take<Bf16Bits>(count)};
  return {.values = memory.take<float>(count)};
}

/// Calls `lay_out` to learn its size, and again with that much scratch memory.
template <class LayOut>
auto in_scratch(Gpu& gpu, const LayOut& lay_out) {
  Carver sizes(nullptr);
  lay_out(sizes);
  const std::shared_ptr<void> scratch = gpu.scratch(sizes.bytes());
  Carver memory(scratch.get());
  return std::pair(scratch, lay_out(memory));
}

}  // namespace

Launch prepare(Gpu& gpu, const Project& op) {
  if (Launch fused = prepare_one_token(gpu, op)) return fused;
  const auto [scratch, matrix] = in_scratch(gpu, [&](Carver& memory) {
    const Grouping grouping = lay_out_grouping(gpu, {}, op.weights, op.inputs, memory);
    return Multiplier(gpu, op.weights, grouping, op.inputs, {op.output}, memory);
  });
  return keeping(scratch, matrix.prepare());
}

Launch prepare(Gpu& gpu, const FeedForward& op) {
  if (Launch fused = prepare_one_token(gpu, op)) return fused;
  auto [scratch, matrices] = in_scratch(gpu, [&](Carver& memory) {
    const Grouping grouping = lay_out_grouping(gpu, op.router, op.gate_up, op.inputs, memory);
    const TokenInputs activations{.values = op.activations,
                                  .tokens = grouping.assignments(),
                                  .in_fp8 = op.inputs.in_fp8,
                                  .are_prompts = op.inputs.are_prompts};
    return std::array{Multiplier(gpu, op.gate_up, grouping, op.inputs, {{}, op.activations, op.activation}, memory),
                      Multiplier(gpu, op.down, grouping, activations, {lay_out_terms(op, grouping, memory)}, memory)};
  });
  auto& [gate_up, down] = matrices;
  down.take_inputs_from(gate_up);
  const Launch multiply = in_sequence({gate_up.prepare(), down.prepare()});
  const Multiplication& last = down.job();
  if (!last.grouping.is_routed()) return keeping(scratch, multiply);
  return keeping(scratch,
                 in_sequence({prepare_grouping(gpu, last.grouping), multiply,
                              prepare_mixing(gpu, last.grouping, last.ending.output, last.rows(), op.output)}));
}

}  // namespace rankbench::cuda
