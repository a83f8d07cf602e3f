#pragma once

#include <map>

#include "decode/engine/decoder.hpp"

namespace rankbench {

struct PromptPass {
  Cursor start;  // of its first sequence; the others follow it in the cache
  PassShape shape;

  [[nodiscard]] std::vector<Cursor> cursors() const;
};

/// Whole prompts together while they fit in a pass, and otherwise one prompt in stretches. At most two shapes occur.
std::vector<PromptPass> plan_passes(const DecodeSpec& spec);

/// Reads a prompt of the spec's context for each of a decoder's sequences, and leaves the decoder with their first
/// tokens, ready to step. FP8 weights meet FP8 activations.
class Prefill {
 public:
  /// `prompts` is [sequence][position]; without it they are synthetic.
  explicit Prefill(const Decoder& decoder, std::vector<int32_t> prompts = {});

  Launch run(Communicator& communicator) const;

  /// The same, following some tokens of the last pass.
  StepTrace trace(Communicator& communicator) const;

  [[nodiscard]] Traffic traffic() const;

 private:
  [[nodiscard]] const Layers& layers_of(const PromptPass& pass) const { return layers_.at(pass.shape.tokens()); }
  [[nodiscard]] int64_t first_id_of(const PromptPass& pass) const;
  [[nodiscard]] Launch move_cursors(int64_t first, int count) const;

  /// Every pass but the last is run in the ordinary way; that one's layers by `last`.
  Launch run_with(Communicator& communicator, const Launch& last) const;

  const Decoder& decoder_;
  std::vector<PromptPass> passes_;
  Array<int32_t> prompts_;
  Array<Cursor> cursors_;         // those of each pass, and then those at the prompts' last position
  std::map<int, Layers> layers_;  // by tokens in a pass
};

}  // namespace rankbench
