// A scheduler's passes on one shard. A pass of running sequences alone is the decoder's own step. A mixed pass has
// those rows, and the prompts' after them: the matrices take all together, and attention each prompt apart.
#pragma once

#include "decode/engine/decoder.hpp"
#include "decode/serving/scheduler.hpp"

namespace rankbench {

/// `longest` is the most that any request's input and output come to.
DecodeSpec serving_spec(const Model& model, const Arm& arm, int shard, int concurrency, int longest, int chunk,
                        uint64_t seed);

class Server {
 public:
  using PromptToken = std::function<int32_t(int64_t request, int position)>;

  /// Every shard must make the same calls, this one too. Without `prompt_token`, prompts are synthetic.
  Server(const Decoder& decoder, Communicator& for_steps, Communicator& for_mixed_passes,
         PromptToken prompt_token = {});

  /// For passes that follow each other, but not always the last that ran. They last until the next call. Each leaves
  /// the logits of its turns that give a token in their slots' rows.
  std::vector<Launch> prepare(const std::vector<ServingPass>& passes);

  /// Runs one pass a launch at a time, following some of its tokens.
  StepTrace trace(const ServingPass& pass);

  /// Runs each size of pass once, so that none is first met while it is timed. It spoils the sequences' state.
  void warm_up();

  /// A mixed pass is padded to one of a few sizes, for which the matrices are tuned.
  [[nodiscard]] int rows_of(const ServingPass& pass) const;

 private:
  /// Where one pass's are, in the device's lists.
  struct Inputs {
    int64_t first_id;
    int64_t first_cursor;  // those that it starts with, and then those at each slot's last token
    std::vector<Segment> prompts;
  };

  [[nodiscard]] std::vector<Cursor> cursors_of(const ServingPass& pass, bool at_end) const;
  std::vector<Inputs> upload(const std::vector<ServingPass>& passes);
  const Layers& layers_of(int rows);
  [[nodiscard]] Launch move_cursors(int64_t first, size_t count) const;
  Launch around(const ServingPass& pass, const Inputs& inputs, const Launch& run_layers);

  const Decoder& decoder_;
  Communicator& for_steps_;
  Communicator& for_mixed_passes_;
  PromptToken prompt_token_;
  int slots_;
  std::map<int, Layers> layers_;  // by rows
  Launch step_;
  Array<int32_t> ids_;
  Array<Cursor> cursors_;
};

}  // namespace rankbench
