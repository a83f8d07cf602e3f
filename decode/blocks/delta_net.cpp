// A gated delta net: RMSNorm, one projection, the delta rule and the output projection. Shards take whole key heads.
#include <fmt/format.h>

#include <numeric>

#include "decode/blocks/step_check.hpp"
#include "kernels/delta_net/reference.hpp"

namespace rankbench {
namespace {

/// Its state is every sequence's matrices, and then every sequence's history.
class DeltaNetBlock final : public Block {
 public:
  DeltaNetBlock(const TensorMaker& make, int index)
      : Block(make, index, "delta net"),
        whole_{.key_heads = spec->model.delta_nets.key_heads,
               .value_heads = spec->model.delta_nets.value_heads,
               .head_dim = spec->model.delta_nets.head_dim},
        keys_(spec->shard.share_of(whole_.key_heads)),
        values_(spec->shard.share_of(whole_.value_heads)) {
    const int hidden = spec->model.hidden;
    const int dim = whole_.head_dim;
    const Format format = spec->arm.attention_precision();
    const DeltaNet own = over_state(nullptr);
    gain_ = make.gain("input_layernorm", hidden);
    input_ = make.linear(format, spec->model.family == "qwen3_next" ? windows_by_key_head() : windows_by_part(), hidden,
                         {0, hidden}, false);
    input_.weights.rows = own.input_pitch();
    taps_ = make.table(channels_of("linear_attn.conv1d"), ".weight", kConvTaps, {0, kConvTaps}, {0.5F});
    // A synthetic head forgets in some tens of positions, so that a check sees its state.
    log_rates_ = make.table({{"linear_attn.A_log", whole_.value_heads, values_}}, "", 0, {0, 1}, {1, -3});
    step_biases_ = make.table({{"linear_attn.dt_bias", whole_.value_heads, values_}}, "", 0, {0, 1}, {0.5F});
    head_gain_ = make.gain("linear_attn.norm", dim);
    output_ = make.linear(format, {all_rows("linear_attn.out_proj", hidden)}, whole_.value_heads * dim,
                          {values_.first * dim, values_.count * dim}, false);

    is_recurrent = true;
    memory = {.state = matrix_bytes() + kBf16.row_bytes(int64_t{spec->cached_sequences()} * own.channels() * kConvTaps),
              .padding = format.matrix_bytes(own.input_pitch() - input_.weights.used_rows, hidden),
              .a_token = int64_t{10} * own.input_pitch() + int64_t{values_.count} * (kChunkBytes / kChunkPositions),
              .of_prefill = int64_t{spec->prompts_a_pass()} * values_.count * kChunkBytes};
  }

  [[nodiscard]] std::vector<const Tensor*> tensors() const override {
    return {&gain_, &input_.weights, &taps_, &log_rates_, &step_biases_, &head_gain_, &output_.weights};
  }

  [[nodiscard]] BlockLaunches prepare(BlockPass& pass) const override {
    const ShardState& shard = pass.shard();
    const ShardWeights& weights = *shard.weights;
    auto* inputs = pass.buffer<Bf16Bits>("inputs", input_.weights.rows);
    const Project project{weights.of(input_), pass.normed_stream(input_, gain_), {.stream = inputs}};
    DeltaNet net = over_state(pass.state());
    net.inputs = inputs;
    net.taps = weights.values_of(taps_);
    net.log_rates = weights.values_of(log_rates_);
    net.step_biases = weights.values_of(step_biases_);
    net.gain = weights.values_of(head_gain_);
    net.cursors = shard.cursors.data();
    net.out = pass.buffer<Bf16Bits>("recalled", output_.weights.cols);
    const Project output{weights.of(output_), pass.inputs(output_, net.out), pass.term()};
    return {
        .stages = {{StepPart::kProjections, shard.device.prepare(project)},
                   {StepPart::kAttention, {}},
                   {StepPart::kProjections, shard.device.prepare(output)}},
        .writer = output,
        .mixer =
            [&device = shard.device, net](const Segment& segment) {
              return device.prepare(net.over(segment.shape, segment.first_token, segment.first_cursor));
            },
        .foresee = [this, &device = shard.device, net](const auto& tokens) { return foresee(device, net, tokens); }};
  }

  void check(BlockCheck& check) const override {
    const NamedValues& foreseen = check.seen.foreseen;
    const reference::Vector& recalled = check.seen.buffers.at("recalled");
    check.compare_projection("delta net's inputs", input_, gain_, check.seen.buffers.at("inputs"));
    check.compare("delta rule", recalled, foreseen.at("recalled"));
    check.compare_term(check.product(output_, 0, recalled, {}, check.rows_of(spec->model.hidden)));
    if (check.token.after > 0) return;
    const auto left = reference::DeltaMemory::read(check.device(), over_state(check.state()),
                                                   {check.token.sequence, check.token.position + 1});
    check.compare("recurrent state", left.state, foreseen.at("state"));
    check.require(left.history == foreseen.at("history"), "convolution has the wrong history");
  }

  void synthesize_state(Device& device, void* state) const override {
    const DeltaNet net = over_state(state);
    const auto fill = [&](const std::string& part, Format format, Slice rows, int cols, float deviation, void* to) {
      const Synthetic source{named_key(spec->seed, fmt::format("state.{}.{}", layer, part)), cols, deviation, 0,
                             rows.first};
      device.prepare(Synthesize{.format = format, .source = source, .rows = rows.count, .cols = cols, .blocks = to})();
    };
    const int dim = net.head_dim;
    for (int sequence = 0; sequence < spec->cached_sequences(); ++sequence) {
      fill(std::to_string(sequence), kF32, {values_.first * dim, values_.count * dim}, dim, 0.1F,
           net.state(sequence, 0));
      for (const RowWindow& window : channels_of("")) {
        fill(fmt::format("{}.history", sequence), kBf16, {window.rows.first / dim, window.rows.count / dim},
             dim * kConvTaps, 1, net.past(sequence, window.first_row, 0));
      }
    }
  }

  [[nodiscard]] int64_t state_bytes_moved(int /*position*/) const override { return memory.state + matrix_bytes(); }

  /// The key and the query each meet the state, and the key updates it.
  [[nodiscard]] double other_products() const override {
    return 3.0 * spec->context * output_.weights.cols * whole_.head_dim;
  }

 private:
  [[nodiscard]] int64_t matrix_bytes() const {
    return kF32.row_bytes(int64_t{spec->cached_sequences()} * values_.count * whole_.head_dim * whole_.head_dim);
  }

  /// The part of the operation that no pass changes.
  [[nodiscard]] DeltaNet over_state(void* state) const {
    return {.key_heads = keys_.count,
            .value_heads = values_.count,
            .head_dim = whole_.head_dim,
            .norm_epsilon = spec->model.norm_epsilon,
            .states = static_cast<float*>(state),
            .history = state != nullptr ? reinterpret_cast<Bf16Bits*>(static_cast<uint8_t*>(state) + matrix_bytes())
                                        : nullptr};
  }

  /// This shard's queries, keys and values.
  [[nodiscard]] std::vector<RowWindow> channels_of(const std::string& module) const {
    const int dim = whole_.head_dim;
    std::vector<RowWindow> windows;
    append_rows(module, whole_.channels(), {whole_.query_at(values_.first), keys_.count * dim}, windows);
    append_rows(module, whole_.channels(), {whole_.key_at(values_.first), keys_.count * dim}, windows);
    append_rows(module, whole_.channels(), {whole_.value_at(values_.first), values_.count * dim}, windows);
    return windows;
  }

  [[nodiscard]] std::vector<RowWindow> windows_by_part() const {
    const int dim = whole_.head_dim;
    std::vector<RowWindow> windows = channels_of("linear_attn.in_proj_qkv");
    append_rows("linear_attn.in_proj_z", whole_.value_heads * dim, {values_.first * dim, values_.count * dim}, windows);
    append_rows("linear_attn.in_proj_b", whole_.value_heads, values_, windows);
    append_rows("linear_attn.in_proj_a", whole_.value_heads, values_, windows);
    return windows;
  }

  /// Qwen3-Next stores all that goes with one key head together.
  [[nodiscard]] std::vector<RowWindow> windows_by_key_head() const {
    std::vector<RowWindow> windows;
    const auto append_parts = [&](const char* module, const std::vector<int>& sizes) {
      const int pitch = std::reduce(sizes.begin(), sizes.end());
      int first = 0;
      for (const int size : sizes) {
        for (int head = keys_.first; head < keys_.first + keys_.count; ++head)
          append_rows(module, whole_.key_heads * pitch, {head * pitch + first, size}, windows);
        first += size;
      }
    };
    const int dim = whole_.head_dim;
    append_parts("linear_attn.in_proj_qkvz", {dim, dim, whole_.group() * dim, whole_.group() * dim});
    append_parts("linear_attn.in_proj_ba", {whole_.group(), whole_.group()});
    return windows;
  }

  /// A token goes on from the one before it, if they are of one sequence.
  [[nodiscard]] std::vector<NamedValues> foresee(Device& device, const DeltaNet& net,
                                                 const std::vector<TokenTrace>& tokens) const {
    using reference::column_of;
    const reference::DeltaWeights weights{column_of(taps_), column_of(log_rates_), column_of(step_biases_),
                                          column_of(head_gain_)};
    std::vector<NamedValues> foreseen;
    reference::DeltaMemory carried;
    int next = 0;
    for (const TokenTrace& token : tokens) {
      if (next <= token.index - token.before) {
        next = token.index - token.before;
        carried = reference::DeltaMemory::read(device, net, {token.sequence, token.position - token.before});
      }
      const reference::Vector recalled =
          reference::advance(device, net, weights, next, token.index + 1 - next, carried);
      foreseen.push_back({{"recalled", recalled}, {"state", carried.state}, {"history", carried.history}});
      next = token.index + 1;
    }
    return foreseen;
  }

  DeltaNet whole_;  // only its sizes
  Slice keys_;
  Slice values_;
  Tensor gain_;
  LinearTensors input_;
  Tensor taps_;
  Tensor log_rates_;
  Tensor step_biases_;
  Tensor head_gain_;
  LinearTensors output_;
};

}  // namespace

std::unique_ptr<Block> delta_net_block(const TensorMaker& make, int layer) {
  return std::make_unique<DeltaNetBlock>(make, layer);
}

}  // namespace rankbench
