// A layer is a list of blocks. Each reads the residual stream, and writes its shard's term of the next one over it. The
// leading shard adds its term instead, so that one in-place all-reduce gives the next stream. A model with post-norms
// writes and sums its terms apart from the stream, and a block of its own then adds them.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "decode/model/tensors.hpp"
#include "kernels/linear/linear.hpp"

namespace rankbench {

/// A step can be cut down to the parts up to any of these, to see what each adds. The MLP comes late, since a router
/// is slower without the output projection before it.
enum class StepPart { kHead, kProjections, kAttention, kMlp, kAllReduce };

class BlockCheck;
class BlockPass;
struct TokenTrace;

using NamedValues = std::map<std::string, std::vector<double>>;

/// Some neighbouring tokens of a pass, with their cursors.
struct Segment {
  PassShape shape;
  int first_token = 0;
  int first_cursor = 0;
};

/// A block's work in one pass.
struct BlockLaunches {
  std::vector<std::pair<StepPart, Launch>> stages;  // the last is `writer`'s, which may be fused with the all-reduce
  std::optional<StreamWriter> writer;               // none if the block has no all-reduce
  /// If its tokens meet each other: makes the stage of StepPart::kAttention, which `stages` leaves empty.
  std::function<Launch(const Segment& segment)> mixer;
  /// If it routes: before the last stage, makes the pass's first token choose these experts.
  std::function<void(std::span<const int> experts)> impose;
  /// If later stages overwrite state that the check needs: after the first stage, works out what they must give.
  std::function<std::vector<NamedValues>(const std::vector<TokenTrace>& tokens)> foresee;
};

/// One shard's part of a block, described without a device.
class Block {
 public:
  virtual ~Block() = default;

  [[nodiscard]] virtual std::vector<const Tensor*> tensors() const = 0;
  [[nodiscard]] virtual BlockLaunches prepare(BlockPass& pass) const = 0;
  /// Compares each of its stages with fp64, from the inputs that the device had.
  virtual void check(BlockCheck& check) const = 0;

  /// Enqueues what leaves its state as if every sequence's prompt had been read.
  virtual void synthesize_state(Device& /*device*/, void* /*state*/) const {}
  /// By one step, which also writes a recurrent state.
  [[nodiscard]] virtual int64_t state_bytes_moved(int /*position*/) const { return 0; }
  /// The multiplications of one prompt that are not by a weight.
  [[nodiscard]] virtual double other_products() const { return 0; }

  /// What it keeps and needs beyond its weights, in bytes.
  struct Memory {
    int64_t state = 0;    // such as a KV cache; a multiple of 16
    int64_t padding = 0;  // of its weights
    // These two are shared by all blocks of its name.
    int64_t a_token = 0;  // buffers and scratch, for each token of a pass
    int64_t of_prefill = 0;
  };

  std::shared_ptr<const DecodeSpec> spec;
  int layer;
  std::string name;
  std::string variant;  // the run-time check covers one block of each name and variant
  Memory memory;
  bool is_recurrent = false;  // a step changes its state, and so cannot be repeated
  bool has_all_reduce = true;

 protected:
  Block(const TensorMaker& make, int its_layer, std::string its_name)
      : spec(make.spec()), layer(its_layer), name(std::move(its_name)) {}
};

using Blocks = std::vector<std::unique_ptr<const Block>>;

std::unique_ptr<Block> attention_block(const TensorMaker& make, int layer);
std::unique_ptr<Block> delta_net_block(const TensorMaker& make, int layer);
std::unique_ptr<Block> mlp_block(const TensorMaker& make, int layer, bool of_experts);
std::unique_ptr<Block> post_norm_block(const TensorMaker& make, int layer, bool after_mlp);

/// Those of every layer, in order.
inline Blocks blocks_of(const TensorMaker& whole) {
  const Model& model = whole.spec()->model;
  Blocks blocks;
  for (int layer = 0; layer < model.layers; ++layer) {
    const TensorMaker make = whole.in_layer(layer);
    blocks.push_back((model.delta_nets.layers.contains(layer) ? delta_net_block : attention_block)(make, layer));
    if (model.post_norms) blocks.push_back(post_norm_block(make, layer, false));
    if (model.dense_beside_experts) blocks.push_back(mlp_block(make, layer, false));
    blocks.push_back(mlp_block(make, layer, model.has_experts() && !model.dense_layers.contains(layer)));
    if (model.post_norms) blocks.push_back(post_norm_block(make, layer, true));
  }
  return blocks;
}

inline int all_reduces_per_token(const DecodeSpec& spec) {
  return static_cast<int>(std::ranges::count(blocks_of(TensorMaker(spec)), true, &Block::has_all_reduce));
}

}  // namespace rankbench
