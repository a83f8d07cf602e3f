#pragma once

#include "collectives/communicator.hpp"
#include "decode/step_trace.hpp"
#include "decode/weights.hpp"

namespace rankbench {

/// One shard of a transformer's decode step, written once for every device, precision and TP degree.
///
/// The residual stream is BF16. After attention and after the MLP each shard writes its partial result over the stream,
/// the leading shard adding it instead, so that one in-place all-reduce gives the next stream.
class Decoder {
 public:
  Decoder(Device& device, DecodeSpec spec);

  /// Device memory to set aside for a Decoder, at least what it will take.
  static int64_t bytes_needed(const Device& device, const DecodeSpec& spec);

  [[nodiscard]] const DecodeSpec& spec() const { return spec_; }

  /// Each step feeds its choice of token back and advances the position, which must stay below the capacity.
  void set_state(DecodeState state) { state_.upload({state}); }
  [[nodiscard]] DecodeState state() const { return state_.download().front(); }

  /// One whole step as one graph.
  Launch record_step(Communicator& communicator);

  /// The same launches one at a time. With `imposed`, routers may choose only those experts.
  StepTrace trace_step(Communicator& communicator, const Routes* imposed = nullptr);

  [[nodiscard]] const Array<float>& logits() const { return logits_; }

  /// The mean over layers of the experts routed to since the last call.
  double take_distinct_experts();

  /// The weights and the KV cache.
  [[nodiscard]] std::vector<MemoryRange> ranges() const { return weights_.ranges(); }

 private:
  struct Layer {
    Launch attention;
    Launch router;
    Launch mlp;
  };

  Layer prepare_layer(int index);
  [[nodiscard]] VectorInput normed_stream(const Bf16Bits* gain) const;
  Launch sum_stream(Communicator& communicator) const;
  Launch choose_token(Communicator& communicator) const;
  void restrict_router_to(const std::vector<int>& experts) const;

  Device& device_;
  DecodeSpec spec_;
  ShardWeights weights_;
  Array<float> rotation_;
  Array<DecodeState> state_;
  Array<Bf16Bits> stream_;
  Array<float> qkv_;
  Array<float> attended_;
  Array<float> router_logits_;
  Array<int32_t> expert_ids_;
  Array<float> expert_weights_;
  Array<uint32_t> times_chosen_;  // [layer][expert]
  Array<float> activations_;
  Array<float> logits_;
  Array<uint64_t> candidates_;  // [shard][kCandidatesPerShard]
  Launch embed_;
  std::vector<Layer> layers_;
  Launch head_;
  Launch advance_;
};

/// An all-reduce after each layer's attention and MLP, and one small all-gather for the argmax.
inline int all_reduces_per_token(const Model& model) { return 2 * model.layers; }
inline int collectives_per_token(const Model& model) { return all_reduces_per_token(model) + 1; }

}  // namespace rankbench
