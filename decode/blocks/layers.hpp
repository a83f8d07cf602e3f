// One shard's blocks on a device, and passes of tokens over them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "collectives/communicator.hpp"
#include "decode/blocks/weights.hpp"

namespace rankbench {

/// The experts that each routing block chose, end to end.
using Routes = std::vector<int>;

/// The buffer in which a block that routes keeps its choices.
constexpr const char* kExpertsBuffer = "experts";

/// Those in which a model with post-norms keeps a block's term, and that of a dense MLP beside experts.
constexpr const char* kTermBuffer = "term";
constexpr const char* kDenseTermBuffer = "dense term";

struct BlockTrace {
  NamedValues buffers;
  std::vector<double> before;   // the residual stream
  std::vector<double> partial;  // this shard's term of the all-reduce
  std::vector<double> summed;
  std::vector<double> after;
  NamedValues foreseen;  // see BlockLaunches
};

struct TokenTrace {
  int index = 0;  // within its pass
  int sequence = 0;
  int position = 0;
  int id = 0;
  int before = 0;  // its sequence's tokens before it in the pass, and after it
  int after = 0;
  bool has_logits = false;
  std::vector<BlockTrace> blocks;

  [[nodiscard]] Routes routes() const {
    Routes all;
    for (const BlockTrace& block : blocks) {
      if (!block.buffers.contains(kExpertsBuffer)) continue;
      for (const double expert : block.buffers.at(kExpertsBuffer)) all.push_back(static_cast<int>(expert));
    }
    return all;
  }
};

struct StepTrace {
  bool fp8_inputs = false;
  bool is_prompt = false;
  std::vector<TokenTrace> tokens;  // in the order of the pass
  std::vector<float> logits;       // [sequence][this shard's slice of the vocabulary]
  std::vector<int> next_tokens;
  std::vector<int> next_positions;
};

/// What every pass of one shard works on.
struct ShardState {
  ShardState(Device& its_device, DecodeSpec its_spec, std::shared_ptr<const ShardWeights> its_weights);
  ShardState(const ShardState&) = delete;
  ShardState& operator=(const ShardState&) = delete;

  /// As if every sequence's prompt had been read.
  void fill_with_synthetic_prompts() const;
  /// The same for recurrent states alone, which lets a step be repeated.
  void rewind() const;

  /// Those of the first and the last layer, and the first of each other kind.
  [[nodiscard]] std::vector<size_t> blocks_to_check() const;

  Device& device;
  DecodeSpec spec;
  EndTensors ends;
  Blocks blocks;
  std::shared_ptr<const ShardWeights> weights;
  std::vector<int64_t> state_offsets;   // by block
  Array<uint8_t> states;                // it starts out as NaN
  std::vector<Array<float>> rotations;  // of every position, as Attention has it, for each kind of heads
  Array<Cursor> cursors;                // of the pass that is running
  Array<uint32_t> times_chosen;         // [block][expert]
};

/// A pass's values between the stages of a block, as [token][column].
struct PassBuffer {
  Array<uint8_t> memory;
  std::function<std::vector<double>(int64_t token)> row;
};

/// What the passes that start with one shape of tokens have in common. A mixed pass has prompts after those.
struct PassMemory {
  PassMemory(const ShardState& state, PassShape its_shape, int its_most_tokens);

  PassShape shape;
  int most_tokens;
  Array<Bf16Bits> stream;
  std::map<std::pair<std::string, int64_t>, PassBuffer> buffers;
  std::vector<Launch> mixers;  // of that shape, by block
};

class Layers;

/// What one block is prepared with.
class BlockPass {
 public:
  BlockPass(Layers& layers, size_t block) : layers_(layers), block_(block) {}

  [[nodiscard]] const ShardState& shard() const;
  [[nodiscard]] int tokens() const;
  [[nodiscard]] bool has_prompts() const;
  [[nodiscard]] void* state() const { return shard().states.data() + shard().state_offsets[block_]; }
  [[nodiscard]] uint32_t* times_chosen() const;

  /// Shared with the blocks that ask for the same name and width. The block's check sees it by that name.
  template <class T>
  T* buffer(const std::string& name, int64_t width) {
    PassBuffer& found = find_buffer(name, width, sizeof(T));
    if (!found.row) {
      found.row = [&device = shard().device, values = found.memory.as<T>(), width](int64_t token) {
        std::vector<T> row(width);
        device.copy(row.data(), values + token * width, width * int64_t{sizeof(T)});
        return widen(row);
      };
    }
    return found.memory.as<T>();
  }

  /// For `matrix`: the residual stream under a norm, or other values as they are.
  [[nodiscard]] TokenInputs normed_stream(const LinearTensors& matrix, const Tensor& gain) const;
  [[nodiscard]] TokenInputs inputs(const LinearTensors& matrix, const Bf16Bits* values) const;
  /// Where the block's term goes.
  [[nodiscard]] VectorOutput term(const char* apart = kTermBuffer);
  [[nodiscard]] Bf16Bits* stream() const;

 private:
  PassBuffer& find_buffer(const std::string& name, int64_t width, int64_t value_bytes);

  Layers& layers_;
  size_t block_;
};

/// One pass of some tokens over one shard of all the layers, written once for decode and prefill and for every device,
/// precision and TP degree. The residual stream is BF16.
class Layers {
 public:
  Layers(const ShardState& state, PassShape pass, bool fp8_inputs, int most_tokens = 0);
  /// A mixed pass of `tokens` in all, which starts with `step`'s and shares its memory. FP8 weights meet FP8 inputs.
  Layers(const Layers& step, int tokens);
  Layers(const Layers&) = delete;
  Layers& operator=(const Layers&) = delete;

  [[nodiscard]] const Array<Bf16Bits>& stream() const { return memory_->stream; }
  [[nodiscard]] Launch embed(const int32_t* ids) const { return embed(ids, 0, memory_->shape.tokens()); }
  [[nodiscard]] Launch embed(const int32_t* ids, int first_token, int tokens) const;
  /// Tokens of a mixed pass that are in none of its `prompts` are padding.
  Launch run(Communicator& communicator, StepPart last_part = StepPart::kAllReduce,
             const std::vector<Segment>& prompts = {}) const;

  /// The same work one launch at a time, with no all-reduce fused, filling in the tokens' blocks. With `imposed`, the
  /// routers may choose only those experts for the pass's first token.
  void trace(Communicator& communicator, std::vector<TokenTrace>& tokens, const Routes* imposed,
             const std::vector<Segment>& prompts = {}) const;

 private:
  friend BlockPass;

  struct Prepared {
    BlockLaunches launches;
    std::map<std::string, const PassBuffer*> buffers;
  };

  void prepare_blocks();
  [[nodiscard]] Launch stage_of(size_t block, size_t stage, const std::vector<Segment>& prompts) const;

  const ShardState& state_;
  std::shared_ptr<PassMemory> memory_;
  int tokens_;
  bool fp8_inputs_;
  std::vector<Prepared> blocks_;
};

}  // namespace rankbench
