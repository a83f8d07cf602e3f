#include "decode/serving/server.hpp"

#include <algorithm>

#include "kernels/memory/memory.hpp"

namespace rankbench {
namespace {

constexpr int kPassSizes = 16;
constexpr size_t kFollowedPrompts = 2;

}  // namespace

DecodeSpec serving_spec(const Model& model, const Arm& arm, int shard, int concurrency, int longest, int chunk,
                        uint64_t seed) {
  return {model, arm, shard_of(model, arm, shard), concurrency, longest, longest, seed, chunk, true};
}

Server::Server(const Decoder& decoder, Communicator& for_steps, Communicator& for_mixed_passes,
               PromptToken prompt_token)
    : decoder_(decoder),
      for_steps_(for_steps),
      for_mixed_passes_(for_mixed_passes),
      prompt_token_(std::move(prompt_token)),
      slots_(decoder.spec().batch) {
  if (!prompt_token_) {
    prompt_token_ = [&spec = decoder.spec()](int64_t request, int position) {
      return synthetic_token(spec, static_cast<int>(request), position);
    };
  }
  // A step that is not recorded loads kernels and makes connections.
  decoder.set_synthetic_input(0);
  decoder.trace_step(for_steps_);
  layers_of(decoder.spec().pass_tokens);  // first, so that the smaller share its scratch memory
}

int Server::rows_of(const ServingPass& pass) const {
  const int most = decoder_.spec().pass_tokens;
  return pass.prompts.empty() ? slots_
                              : std::min(most, round_up(slots_ + pass.prompt_tokens(), ceil_div(most, kPassSizes)));
}

const Layers& Server::layers_of(int rows) { return layers_.try_emplace(rows, decoder_.layers(), rows).first->second; }

std::vector<Cursor> Server::cursors_of(const ServingPass& pass, bool at_end) const {
  std::vector cursors(slots_, Cursor{slots_, 0});
  for (const Turn& step : pass.steps) cursors[step.slot] = {step.slot, step.position};
  for (const Turn& prompt : pass.prompts) {
    if (!at_end) cursors.push_back({prompt.slot, prompt.position});
    if (at_end && prompt.gives_token) cursors[prompt.slot] = {prompt.slot, prompt.position + prompt.tokens - 1};
  }
  return cursors;
}

std::vector<Server::Inputs> Server::upload(const std::vector<ServingPass>& passes) {
  std::vector<Inputs> all;
  std::vector<int32_t> ids;
  std::vector<Cursor> cursors;
  for (const ServingPass& pass : passes) {
    Inputs& inputs = all.emplace_back(Inputs{std::ssize(ids), std::ssize(cursors)});
    if (pass.prompts.empty()) continue;
    for (const bool at_end : {false, true}) std::ranges::copy(cursors_of(pass, at_end), std::back_inserter(cursors));
    for (const Turn& prompt : pass.prompts) {
      inputs.prompts.push_back({{1, prompt.tokens},
                                static_cast<int>(slots_ + std::ssize(ids) - inputs.first_id),
                                slots_ + static_cast<int>(inputs.prompts.size())});
      for (int i = 0; i < prompt.tokens; ++i) ids.push_back(prompt_token_(prompt.request, prompt.position + i));
    }
    ids.resize(inputs.first_id + rows_of(pass) - slots_);
  }
  // A step leaves the cursors where the next one needs them.
  decoder_.state().cursors.upload(cursors_of(passes.front(), false));
  if (ids.empty()) return all;
  if (std::ssize(ids) > ids_.size()) ids_ = {decoder_.state().device, 2 * std::ssize(ids)};
  if (std::ssize(cursors) > cursors_.size()) cursors_ = {decoder_.state().device, 2 * std::ssize(cursors)};
  ids_.upload(ids);
  cursors_.upload(cursors);
  return all;
}

Launch Server::move_cursors(int64_t first, size_t count) const {
  return decoder_.state().device.prepare(
      Transfer{cursors_.data() + first, decoder_.state().cursors.data(), static_cast<int64_t>(count * sizeof(Cursor))});
}

Launch Server::around(const ServingPass& pass, const Inputs& inputs, const Launch& run_layers) {
  const int rows = rows_of(pass);
  const Layers& layers = layers_of(rows);
  const int64_t hidden = decoder_.spec().model.hidden;
  const size_t cursors = slots_ + pass.prompts.size();
  std::vector launches{move_cursors(inputs.first_cursor, cursors), layers.embed(decoder_.next_tokens().data()),
                       layers.embed(ids_.data() + inputs.first_id, slots_, rows - slots_), run_layers};
  for (size_t i = 0; i < pass.prompts.size(); ++i) {
    if (!pass.prompts[i].gives_token) continue;
    const int last_row = inputs.prompts[i].first_token + pass.prompts[i].tokens - 1;
    launches.push_back(decoder_.state().device.prepare(Transfer{layers.stream().data() + last_row * hidden,
                                                                layers.stream().data() + pass.prompts[i].slot * hidden,
                                                                kBf16.row_bytes(hidden)}));
  }
  launches.push_back(move_cursors(inputs.first_cursor + static_cast<int64_t>(cursors), slots_));
  launches.push_back(decoder_.choose_tokens(for_mixed_passes_));
  return in_sequence(launches);
}

std::vector<Launch> Server::prepare(const std::vector<ServingPass>& passes) {
  const std::vector<Inputs> inputs = upload(passes);
  std::vector<Launch> launches;
  for (size_t i = 0; i < passes.size(); ++i) {
    if (passes[i].prompts.empty()) {
      if (!step_) step_ = decoder_.record_step(for_steps_);
      launches.emplace_back([this] { step_(); });
      continue;
    }
    launches.push_back(
        around(passes[i], inputs[i],
               layers_of(rows_of(passes[i])).run(for_mixed_passes_, StepPart::kAllReduce, inputs[i].prompts)));
  }
  return launches;
}

StepTrace Server::trace(const ServingPass& pass) {
  const Inputs inputs = upload({pass}).front();
  if (pass.prompts.empty()) return decoder_.trace_step(for_steps_);
  StepTrace trace{.fp8_inputs = true, .is_prompt = true};
  const std::vector<int32_t> fed_back = decoder_.next_tokens().download();
  for (const Turn& step : pass.steps) {
    if (&step == &pass.steps.front() || &step == &pass.steps.back())
      trace.tokens.push_back({step.slot, step.slot, step.position, fed_back[step.slot], 0, 0, true});
  }
  for (size_t i = pass.prompts.size() - std::min(pass.prompts.size(), kFollowedPrompts); i < pass.prompts.size(); ++i) {
    const Turn& prompt = pass.prompts[i];
    for (const int before : std::set{0, prompt.tokens / 2, prompt.tokens - 1}) {
      const int after = prompt.tokens - 1 - before;
      trace.tokens.push_back({inputs.prompts[i].first_token + before, prompt.slot, prompt.position + before,
                              prompt_token_(prompt.request, prompt.position + before), before, after,
                              after == 0 && prompt.gives_token});
    }
  }
  const Launch launch = around(
      pass, inputs, [&] { layers_of(rows_of(pass)).trace(for_mixed_passes_, trace.tokens, nullptr, inputs.prompts); });
  launch();
  decoder_.read_results(trace);
  return trace;
}

void Server::warm_up() {
  const DecodeSpec& spec = decoder_.spec();
  const int step = ceil_div(spec.pass_tokens, kPassSizes);
  std::map<int, ServingPass> by_rows;
  for (int rows = round_up(slots_ + 1, step); rows < spec.pass_tokens + step; rows += step) {
    ServingPass pass;
    int left = std::min(rows, spec.pass_tokens) - slots_;
    for (int slot = 0; left > 0 && slot < slots_; left -= pass.prompts.back().tokens, ++slot)
      pass.prompts.push_back({slot, slot, 0, std::min(left, spec.capacity)});
    by_rows.try_emplace(rows_of(pass), pass);
  }
  const std::vector<ServingPass> passes = each_of(by_rows, [](const auto& entry) { return entry.second; });
  const std::vector<Launch> launches = prepare(passes);
  for (const Launch& launch : launches) launch();
  decoder_.state().device.synchronize();
}

}  // namespace rankbench
