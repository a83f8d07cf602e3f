#include "decode/blocks/layers.hpp"

#include <algorithm>

namespace rankbench {
namespace {

Launch sum_term(Communicator& communicator, const StreamWriter& writer) {
  const auto [values, count] = stream_of(writer);
  return communicator.all_reduce(values, values, count, kBf16);
}

}  // namespace

ShardState::ShardState(Device& its_device, DecodeSpec its_spec, std::shared_ptr<const ShardWeights> its_weights)
    : device(its_device),
      spec(std::move(its_spec)),
      ends(TensorMaker(spec)),
      blocks(blocks_of(TensorMaker(spec))),
      weights(its_weights ? std::move(its_weights) : std::make_shared<ShardWeights>(device, spec)),
      state_offsets{0},
      cursors(device, std::vector<Cursor>(spec.mixes_passes ? 2 * spec.batch : spec.batch)),
      times_chosen(device, std::vector<uint32_t>(blocks.size() * spec.model.stored_mlps())) {
  for (const auto& block : blocks) state_offsets.push_back(state_offsets.back() + block->memory.state);
  for (const Heads& heads : spec.model.kinds_of_heads())
    rotations.emplace_back(device, heads.rope.table(heads.head_dim, spec.capacity));
  states = {device, state_offsets.back()};
}

void ShardState::fill_with_synthetic_prompts() const {
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i]->synthesize_state(device, states.data() + state_offsets[i]);
  device.synchronize();
}

void ShardState::rewind() const {
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i]->is_recurrent) blocks[i]->synthesize_state(device, states.data() + state_offsets[i]);
  }
}

std::vector<size_t> ShardState::blocks_to_check() const {
  std::set<std::pair<std::string, std::string>> kinds;
  std::vector<size_t> indices;
  for (const bool at_ends : {true, false}) {
    for (size_t index = 0; index < blocks.size(); ++index) {
      const Block& block = *blocks[index];
      if (at_ends != (block.layer == 0 || block.layer == spec.model.layers - 1)) continue;
      if (kinds.emplace(block.name, block.variant).second || at_ends) indices.push_back(index);
    }
  }
  return indices;
}

PassMemory::PassMemory(const ShardState& state, PassShape its_shape, int its_most_tokens)
    : shape(its_shape),
      most_tokens(std::max(its_most_tokens, shape.tokens())),
      stream(state.device, int64_t{most_tokens} * state.spec.model.hidden),
      mixers(state.blocks.size()) {}

const ShardState& BlockPass::shard() const { return layers_.state_; }
int BlockPass::tokens() const { return layers_.tokens_; }
bool BlockPass::has_prompts() const { return tokens() > layers_.memory_->shape.sequences; }
uint32_t* BlockPass::times_chosen() const {
  return shard().times_chosen.data() + block_ * shard().spec.model.stored_mlps();
}

PassBuffer& BlockPass::find_buffer(const std::string& name, int64_t width, int64_t value_bytes) {
  PassMemory& memory = *layers_.memory_;
  const auto [place, is_new] = memory.buffers.try_emplace({name, width});
  PassBuffer& found = place->second;
  if (is_new) found.memory = {shard().device, memory.most_tokens * width * value_bytes};
  // Padding reads rows that no mixer has written.
  if (is_new && memory.most_tokens > memory.shape.tokens()) found.memory.fill_bytes(0);
  layers_.blocks_[block_].buffers[name] = &found;
  return found;
}

TokenInputs BlockPass::inputs(const LinearTensors& matrix, const Bf16Bits* values) const {
  return {values,
          tokens(),
          nullptr,
          shard().spec.model.norm_epsilon,
          layers_.fp8_inputs_ && matrix.weights.format == kFp8,
          has_prompts()};
}

TokenInputs BlockPass::normed_stream(const LinearTensors& matrix, const Tensor& gain) const {
  TokenInputs normed = inputs(matrix, layers_.stream().data());
  normed.norm_gain = shard().weights->values_of(gain);
  return normed;
}

Bf16Bits* BlockPass::stream() const { return layers_.stream().data(); }

VectorOutput BlockPass::term(const char* apart) {
  const DecodeSpec& spec = shard().spec;
  if (spec.model.post_norms) return {.stream = buffer<Bf16Bits>(apart, spec.model.hidden)};
  return {.stream = stream(), .add_to_stream = spec.shard.leads()};
}

Layers::Layers(const ShardState& state, PassShape pass, bool fp8_inputs, int most_tokens)
    : state_(state),
      memory_(std::make_shared<PassMemory>(state, pass, most_tokens)),
      tokens_(pass.tokens()),
      fp8_inputs_(fp8_inputs) {
  prepare_blocks();
}

Layers::Layers(const Layers& step, int tokens)
    : state_(step.state_), memory_(step.memory_), tokens_(tokens), fp8_inputs_(true) {
  prepare_blocks();
}

void Layers::prepare_blocks() {
  blocks_.resize(state_.blocks.size());
  // The last first: an MLP asks for the most scratch memory, which the others then share.
  for (size_t index = blocks_.size(); index-- > 0;) {
    BlockPass own(*this, index);
    const BlockLaunches& launches = blocks_[index].launches = state_.blocks[index]->prepare(own);
    if (launches.mixer && !memory_->mixers[index]) memory_->mixers[index] = launches.mixer({memory_->shape});
  }
}

Launch Layers::embed(const int32_t* ids, int first_token, int tokens) const {
  const Model& model = state_.spec.model;
  return state_.device.prepare(Embed{state_.weights->values_of(state_.ends.embedding), model.hidden, ids, tokens,
                                     stream().data() + int64_t{first_token} * model.hidden, model.embedding_scale});
}

Launch Layers::stage_of(size_t block, size_t stage, const std::vector<Segment>& prompts) const {
  const BlockLaunches& launches = blocks_[block].launches;
  if (const Launch& launch = launches.stages[stage].second) return launch;
  std::vector<Launch> mixers{memory_->mixers[block]};
  for (const Segment& prompt : prompts) mixers.push_back(launches.mixer(prompt));
  return in_sequence(mixers);
}

Launch Layers::run(Communicator& communicator, StepPart last_part, const std::vector<Segment>& prompts) const {
  std::vector<Launch> launches;
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const Prepared& block = blocks_[index];
    for (size_t stage = 0; stage < block.launches.stages.size(); ++stage) {
      if (block.launches.stages[stage].first <= last_part) launches.push_back(stage_of(index, stage, prompts));
    }
    if (last_part != StepPart::kAllReduce || !block.launches.writer) continue;
    if (Launch fused = communicator.fuse_all_reduce(*block.launches.writer)) {
      launches.back() = std::move(fused);
    } else {
      launches.push_back(sum_term(communicator, *block.launches.writer));
    }
  }
  return in_sequence(launches);
}

void Layers::trace(Communicator& communicator, std::vector<TokenTrace>& tokens, const Routes* imposed,
                   const std::vector<Segment>& prompts) const {
  const Model& model = state_.spec.model;
  const auto note = [&](const Bf16Bits* values, std::vector<double> BlockTrace::*which) {
    std::vector<Bf16Bits> row(model.hidden);
    for (TokenTrace& token : tokens) {
      state_.device.copy(row.data(), values + int64_t{token.index} * model.hidden, kBf16.row_bytes(model.hidden));
      token.blocks.back().*which = widen(row);
    }
  };
  size_t routed = 0;
  const std::vector<size_t> checked = state_.blocks_to_check();
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const auto& [launches, buffers] = blocks_[index];
    for (TokenTrace& token : tokens) token.blocks.emplace_back();
    for (size_t stage = 0; stage + 1 < launches.stages.size(); ++stage) {
      const Launch launch = stage_of(index, stage, prompts);
      launch();
      state_.device.synchronize();  // before it lets go of its memory
      if (stage > 0 || !launches.foresee || std::ranges::count(checked, index) == 0) continue;
      std::vector<NamedValues> foreseen = launches.foresee(tokens);
      for (size_t i = 0; i < tokens.size(); ++i) tokens[i].blocks.back().foreseen = std::move(foreseen[i]);
    }
    if (launches.impose && imposed != nullptr)
      launches.impose(std::span(*imposed).subspan(model.routed_mlps() * routed++, model.top_k));
    note(stream().data(), &BlockTrace::before);
    launches.stages.back().second();
    if (launches.writer) {
      note(stream_of(*launches.writer).values, &BlockTrace::partial);
      sum_term(communicator, *launches.writer)();
      note(stream_of(*launches.writer).values, &BlockTrace::summed);
    }
    note(stream().data(), &BlockTrace::after);
    for (TokenTrace& token : tokens) {
      for (const auto& [name, buffer] : buffers) token.blocks.back().buffers[name] = buffer->row(token.index);
    }
  }
}

}  // namespace rankbench
