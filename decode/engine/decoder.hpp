#pragma once

#include "decode/blocks/layers.hpp"
#include "decode/engine/link.hpp"

namespace rankbench {

/// One shard of a batch's decode steps.
class Decoder {
 public:
  /// Without `weights` it makes its own.
  Decoder(Device& device, DecodeSpec spec, std::shared_ptr<const ShardWeights> weights = nullptr);

  [[nodiscard]] const ShardState& state() const { return state_; }
  [[nodiscard]] const DecodeSpec& spec() const { return state_.spec; }
  [[nodiscard]] const Layers& layers() const { return layers_; }
  [[nodiscard]] const Array<float>& logits() const { return logits_; }
  [[nodiscard]] const Array<int32_t>& next_tokens() const { return tokens_; }

  /// Each step feeds its choice of tokens back and advances each sequence's position, which must stay below the
  /// capacity.
  void set_input(const std::vector<int32_t>& tokens, const std::vector<int>& positions) const;
  void set_input(const std::vector<int32_t>& tokens, int position) const;
  void set_synthetic_input(int position) const;

  /// One step as one graph.
  Launch record_step(Communicator& communicator, StepPart last_part = StepPart::kAllReduce) const;

  /// The same launches one at a time, following some of the sequences, the first among them. With `imposed`, its
  /// routers may choose only those experts.
  StepTrace trace_step(Communicator& communicator, const Routes* imposed = nullptr) const;

  /// The head and the argmax, from each sequence's row of `last_streams`.
  Launch choose_tokens(Communicator& communicator) const;
  [[nodiscard]] const Array<Bf16Bits>& last_streams() const { return layers_.stream(); }

  /// Notes what `choose_tokens` last left.
  void read_results(StepTrace& trace) const;

  /// The mean over layers of the experts routed to since the last call.
  [[nodiscard]] double take_distinct_experts() const;

  /// The weights and the KV cache.
  [[nodiscard]] std::vector<MemoryRange> ranges() const;

 private:
  ShardState state_;
  Array<int32_t> tokens_;
  Array<float> logits_;
  Array<uint64_t> candidates_;  // [shard][sequence][kCandidatesPerShard]
  Layers layers_;
  Launch embed_;
  Launch head_;
  Launch advance_;
};

/// The collectives of these passes over the layers, and of the argmax that follows them.
Traffic traffic_of(const DecodeSpec& spec, const std::vector<PassShape>& passes);

/// The tokens of a pass that a trace follows: the first, the last and a few between.
std::vector<TokenTrace> tokens_to_follow(const DecodeSpec& spec, PassShape pass, const Cursor* cursors,
                                         const std::vector<int32_t>& ids);

}  // namespace rankbench
