#include "decode/engine/prefill.hpp"

#include <algorithm>

#include "kernels/memory/memory.hpp"

namespace rankbench {

std::vector<Cursor> PromptPass::cursors() const {
  std::vector<Cursor> all(shape.sequences, start);
  for (int i = 0; i < shape.sequences; ++i) all[i].sequence += i;
  return all;
}

std::vector<PromptPass> plan_passes(const DecodeSpec& spec) {
  const int positions = std::min(spec.context, spec.pass_tokens);
  const int sequences = spec.pass_tokens / positions;
  std::vector<PromptPass> passes;
  for (int sequence = 0; sequence < spec.batch; sequence += sequences) {
    for (int position = 0; position < spec.context; position += positions) {
      passes.push_back({{sequence, position},
                        {std::min(sequences, spec.batch - sequence), std::min(positions, spec.context - position)}});
    }
  }
  return passes;
}

Prefill::Prefill(const Decoder& decoder, std::vector<int32_t> prompts)
    : decoder_(decoder), passes_(plan_passes(decoder.spec())) {
  const DecodeSpec& spec = decoder.spec();
  for (auto i = static_cast<int>(prompts.size()); i < spec.batch * spec.context; ++i) {
    prompts.push_back(synthetic_token(spec, i / spec.context, i % spec.context));
  }
  std::vector<Cursor> cursors;
  for (const PromptPass& pass : passes_) {
    std::ranges::copy(pass.cursors(), std::back_inserter(cursors));
    layers_.try_emplace(pass.shape.tokens(), decoder.state(), pass.shape, true);
  }
  for (int sequence = 0; sequence < spec.batch; ++sequence) cursors.push_back({sequence, spec.context - 1});
  prompts_ = {decoder.state().device, prompts};
  cursors_ = {decoder.state().device, cursors};
}

int64_t Prefill::first_id_of(const PromptPass& pass) const {
  return int64_t{pass.start.sequence} * decoder_.spec().context + pass.start.position;
}

Launch Prefill::move_cursors(int64_t first, int count) const {
  return decoder_.state().device.prepare(
      Transfer{cursors_.data() + first, decoder_.state().cursors.data(), count * int64_t{sizeof(Cursor)}});
}

Launch Prefill::run_with(Communicator& communicator, const Launch& last) const {
  const int64_t hidden = decoder_.spec().model.hidden;
  std::map<int, std::shared_ptr<Launch>> shared_runs;  // copies for hundreds of passes would be large
  for (const auto& [tokens, layers] : layers_)
    shared_runs[tokens] = std::make_shared<Launch>(decoder_.state().device.record({layers.run(communicator)}));

  std::vector<Launch> launches;
  int64_t first_cursor = 0;
  for (size_t index = 0; index < passes_.size(); ++index) {
    const auto& [start, shape] = passes_[index];
    const Layers& layers = layers_of(passes_[index]);
    launches.push_back(move_cursors(first_cursor, shape.sequences));
    first_cursor += shape.sequences;
    launches.push_back(layers.embed(prompts_.data() + first_id_of(passes_[index])));
    launches.push_back(last && index + 1 == passes_.size() ? last
                                                           : [run = shared_runs.at(shape.tokens())] { (*run)(); });
    if (start.position + shape.positions < decoder_.spec().context) continue;
    for (int64_t sequence = 0; sequence < shape.sequences; ++sequence) {
      launches.push_back(decoder_.state().device.prepare(
          Transfer{layers.stream().data() + ((sequence + 1) * shape.positions - 1) * hidden,
                   decoder_.last_streams().data() + (start.sequence + sequence) * hidden, kBf16.row_bytes(hidden)}));
    }
  }
  launches.push_back(move_cursors(first_cursor, decoder_.spec().batch));
  launches.push_back(decoder_.choose_tokens(communicator));
  return in_sequence(launches);
}

Launch Prefill::run(Communicator& communicator) const { return run_with(communicator, {}); }

StepTrace Prefill::trace(Communicator& communicator) const {
  const PromptPass& pass = passes_.back();
  StepTrace trace{.fp8_inputs = true,
                  .is_prompt = true,
                  .tokens = tokens_to_follow(decoder_.spec(), pass.shape, pass.cursors().data(),
                                             prompts_.download(first_id_of(pass), pass.shape.tokens()))};
  run_with(communicator, [&] { layers_of(pass).trace(communicator, trace.tokens, nullptr); })();
  decoder_.read_results(trace);
  return trace;
}

Traffic Prefill::traffic() const {
  const std::vector<PassShape> shapes = each_of(passes_, &PromptPass::shape);
  return traffic_of(decoder_.spec(), shapes);
}

}  // namespace rankbench
