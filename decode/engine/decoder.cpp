#include "decode/engine/decoder.hpp"

#include <algorithm>

#include "kernels/formats/reference.hpp"

namespace rankbench {
namespace {

constexpr int kFollowedTokens = 6;

}  // namespace

Decoder::Decoder(Device& device, DecodeSpec spec, std::shared_ptr<const ShardWeights> weights)
    : state_(device, std::move(spec), std::move(weights)),
      tokens_(device, state_.spec.batch),
      logits_(device, tokens_.size() * state_.spec.shard.vocabulary.count),
      candidates_(device, state_.spec.shard.degree * tokens_.size() * kCandidatesPerShard),
      layers_(state_, {state_.spec.batch, 1}, state_.spec.arm.fp8_activations,
              state_.spec.mixes_passes ? state_.spec.pass_tokens : 0),
      embed_(layers_.embed(tokens_.data())) {
  const Shard& shard = state_.spec.shard;
  const int batch = state_.spec.batch;
  candidates_.fill_bytes(0);  // so that shards that never answer propose nothing
  const TokenInputs streams{last_streams().data(), batch, state_.weights->values_of(state_.ends.final_gain),
                            state_.spec.model.norm_epsilon};
  uint64_t* own_candidates = candidates_.data() + candidates_.size() / shard.degree * shard.index;
  const float cap = state_.spec.model.logit_cap;
  head_ = in_sequence({device.prepare(Project{state_.weights->head(), streams, {.values = logits_.data()}}),
                       cap > 0 ? device.prepare(CapLogits{logits_.data(), logits_.size(), cap}) : [] {},
                       device.prepare(ProposeTokens{logits_.data(), batch, shard.vocabulary.count,
                                                    shard.vocabulary.first, own_candidates})});
  advance_ =
      device.prepare(AdvanceTokens{candidates_.data(), shard.degree, batch, tokens_.data(), state_.cursors.data()});
}

void Decoder::set_input(const std::vector<int32_t>& tokens, const std::vector<int>& positions) const {
  std::vector<Cursor> cursors(spec().batch);
  for (int sequence = 0; sequence < spec().batch; ++sequence) cursors[sequence] = {sequence, positions.at(sequence)};
  tokens_.upload(tokens);
  state_.cursors.upload(cursors);
}

void Decoder::set_input(const std::vector<int32_t>& tokens, int position) const {
  set_input(tokens, std::vector(spec().batch, position));
}

void Decoder::set_synthetic_input(int position) const {
  std::vector<int32_t> tokens(spec().batch);
  for (int sequence = 0; sequence < spec().batch; ++sequence)
    tokens[sequence] = synthetic_token(spec(), sequence, position);
  set_input(tokens, position);
}

Launch Decoder::choose_tokens(Communicator& communicator) const {
  return in_sequence(
      {head_, communicator.all_gather(candidates_.data(), candidates_.bytes() / spec().shard.degree), advance_});
}

Launch Decoder::record_step(Communicator& communicator, StepPart last_part) const {
  const Launch choose =
      last_part == StepPart::kAllReduce ? choose_tokens(communicator) : in_sequence({head_, advance_});
  return state_.device.record({embed_, layers_.run(communicator, last_part), choose});
}

StepTrace Decoder::trace_step(Communicator& communicator, const Routes* imposed) const {
  StepTrace trace{
      .fp8_inputs = spec().arm.fp8_activations,
      .tokens = tokens_to_follow(spec(), {spec().batch, 1}, state_.cursors.download().data(), tokens_.download())};
  embed_();
  layers_.trace(communicator, trace.tokens, imposed);
  choose_tokens(communicator)();
  read_results(trace);
  return trace;
}

void Decoder::read_results(StepTrace& trace) const {
  trace.logits = logits_.download();
  trace.next_tokens = tokens_.download();
  trace.next_positions = each_of(state_.cursors.download(0, spec().batch), &Cursor::position);
}

double Decoder::take_distinct_experts() const {
  const std::vector<uint32_t> counts = state_.times_chosen.download();
  state_.times_chosen.fill_bytes(0);
  const auto routes = [](const auto& block) {
    return std::ranges::any_of(block->tensors(), [](const Tensor* tensor) { return tensor->stacked > 1; });
  };
  return static_cast<double>(std::ssize(counts) - std::ranges::count(counts, 0U)) /
         static_cast<double>(std::max<int64_t>(1, std::ranges::count_if(state_.blocks, routes)));
}

std::vector<MemoryRange> Decoder::ranges() const {
  std::vector<MemoryRange> all = state_.weights->ranges();
  all.push_back(state_.states.range());
  return all;
}

Traffic traffic_of(const DecodeSpec& spec, const std::vector<PassShape>& passes) {
  Traffic traffic{{int64_t{sizeof(uint64_t)} * spec.shard.degree * spec.batch * kCandidatesPerShard, 1}};
  const int all_reduces = all_reduces_per_token(spec);
  for (const PassShape pass : passes) traffic[pass.tokens() * kBf16.row_bytes(spec.model.hidden)] += all_reduces;
  return traffic;
}

std::vector<TokenTrace> tokens_to_follow(const DecodeSpec& spec, PassShape pass, const Cursor* cursors,
                                         const std::vector<int32_t>& ids) {
  std::vector<TokenTrace> tokens;
  for (const int64_t sampled : reference::sample_indices(pass.tokens(), kFollowedTokens, spec.seed)) {
    const auto index = static_cast<int>(sampled);
    const Cursor start = cursors[index / pass.positions];
    const int before = index % pass.positions;
    const int after = pass.positions - 1 - before;
    tokens.push_back({index, start.sequence, start.position + before, ids.at(index), before, after, after == 0});
  }
  return tokens;
}

}  // namespace rankbench
