#pragma once

#include "collectives/communicator.hpp"
#include "decode/blocks/kv_cache.hpp"
#include "decode/blocks/step_trace.hpp"
#include "decode/blocks/weights.hpp"

namespace rankbench {

/// A step can be cut down to the parts up to any of these, to see what each adds. The MLP comes late, since a router
/// is slower without the output projection before it.
enum class StepPart { kHead, kProjections, kAttention, kMlp, kAllReduce };

/// What every pass of one shard works on.
struct ShardState {
  ShardState(Device& its_device, DecodeSpec its_spec, std::shared_ptr<const ShardWeights> its_weights);
  ShardState(const ShardState&) = delete;
  ShardState& operator=(const ShardState&) = delete;

  Device& device;
  DecodeSpec spec;
  std::shared_ptr<const ShardWeights> weights;
  KvCache cache;
  Array<Cursor> cursor;
  Array<uint32_t> times_chosen;  // [layer][expert]
};

/// One pass of some tokens over one shard of all the layers, written once for decode and prefill and for every device,
/// precision and TP degree.
///
/// The residual stream is BF16. After attention and after the MLP each shard writes its partial result over the stream,
/// the leading shard adding it instead, so that one in-place all-reduce gives the next stream.
class Layers {
 public:
  Layers(const ShardState& state, PassShape pass, bool fp8_inputs);

  [[nodiscard]] const Array<Bf16Bits>& stream() const { return stream_; }

  [[nodiscard]] Launch embed(const int32_t* ids) const;
  Launch run(Communicator& communicator, StepPart last_part = StepPart::kAllReduce) const;

  /// The same work one launch at a time, with no all-reduce fused, filling in the tokens' layers. With `imposed`, the
  /// routers may choose only those experts for the pass's first token.
  void trace(Communicator& communicator, std::vector<TokenTrace>& tokens, const Routes* imposed) const;

 private:
  /// The end of attention or of the MLP, which an all-reduce follows.
  struct Term {
    StreamWriter writer;
    Launch alone;
  };

  struct Layer {
    Launch qkv;
    Launch attention;
    Term output;
    Launch router;
    Term mlp;
  };

  [[nodiscard]] Layer prepare_layer(int index) const;
  Launch sum_stream(Communicator& communicator) const;
  Launch write_and_sum(const Term& term, Communicator& communicator) const;
  void restrict_router_to(const std::vector<int>& experts) const;

  template <class T>
  [[nodiscard]] std::vector<T> row_of(const Array<T>& array, const TokenTrace& token) const {
    const int64_t width = array.size() / pass_.tokens();
    return array.download(token.index * width, width);
  }

  const ShardState& state_;
  PassShape pass_;
  bool fp8_inputs_;
  Array<Bf16Bits> stream_;
  Array<float> qkv_;
  Array<Bf16Bits> attended_;
  Array<float> router_logits_;
  Array<int32_t> choices_;
  Array<Bf16Bits> activations_;
  std::vector<Layer> layers_;
};

}  // namespace rankbench
