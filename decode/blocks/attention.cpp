// Grouped-query attention over a KV cache: RMSNorm, QKV, RoPE, attention and the output projection.
#include <fmt/format.h>

#include <complex>

#include "decode/blocks/step_check.hpp"
#include "decode/model/stored_tensors.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/attention/reference.hpp"
#include "kernels/moe/reference.hpp"

namespace rankbench {
namespace {

using reference::Vector;

constexpr int64_t kHeadStride = 1 << 24;  // rows between heads of the synthetic cache, whatever its capacity

/// Kernels pair element i of a head with i + head_dim / 2. Where only the start of a head is rotated, its rows are
/// reordered to suit; scores do not change, since queries and keys are reordered alike. `pitch` rows part the heads.
void append_rotated(const Heads& kind, const std::string& module, int whole_heads, Slice heads, int pitch,
                    std::vector<RowWindow>& windows) {
  const int still = kind.rope.still_pairs;
  const int turning = kind.head_dim / 2 - still;
  const auto append = [&](int first, int count) { append_rows(module, whole_heads * pitch, {first, count}, windows); };
  if ((still == 0 || kind.rope.is_proportional) && pitch == kind.head_dim)
    return append(heads.first * pitch, heads.count * pitch);
  for (int head = heads.first; head < heads.first + heads.count; ++head) {
    for (int half = 0; half < 2; ++half) {
      append(head * pitch + half * turning, turning);
      append(head * pitch + 2 * turning + half * still, still);
    }
  }
}

/// One token's queries, keys and values in fp64, normed and rotated to its position.
class TokenHeads {
 public:
  TokenHeads(const Attention& op, const Rope& rope, Vector qkv, int position)
      : op_(op), qkv_(std::move(qkv)), query_factor_(op.query_scale.at(position)) {
    for (const double frequency : rope.frequencies(op.head_dim, op.capacity))
      turns_.push_back(std::polar<double>(rope.amplitude, frequency * position));
  }

  [[nodiscard]] Vector query(int head, const Vector& gain) const {
    return each_of(turned(head, gain), [&](double value) { return value * query_factor_; });
  }
  [[nodiscard]] Vector key(int kv_head, const Vector& gain) const { return turned(op_.heads + kv_head, gain); }
  [[nodiscard]] Vector value(int kv_head) const {
    return normed(op_.first_value() + kv_head, Vector(op_.norms_values ? op_.head_dim : 0, 1));
  }
  [[nodiscard]] double gate(int column) const {
    return op_.has_gates ? reference::sigmoid(qkv_[op_.first_gate() * op_.head_dim + column]) : 1;
  }

 private:
  [[nodiscard]] Vector normed(int64_t head, const Vector& gain) const {
    const Vector plain(qkv_.begin() + head * op_.head_dim, qkv_.begin() + (head + 1) * op_.head_dim);
    return gain.empty() ? plain : reference::rms_norm(plain, gain, op_.norm_epsilon);
  }

  [[nodiscard]] Vector turned(int head, const Vector& gain) const {
    Vector values = normed(head, gain);
    for (size_t i = 0, j = values.size() / 2; i < turns_.size(); ++i, ++j) {
      const std::complex<double> pair = std::complex(values[i], values[j]) * turns_[i];
      values[i] = pair.real();
      values[j] = pair.imag();
    }
    return values;
  }

  const Attention& op_;
  Vector qkv_;
  double query_factor_;
  std::vector<std::complex<double>> turns_;
};

/// What one KV head's queries see, as [position][head_dim].
struct Seen {
  Vector keys;
  Vector values;
};

/// Its state is the cache: [keys, then values][sequence][kv head][slot][head_dim].
class AttentionBlock final : public Block {
 public:
  AttentionBlock(const TensorMaker& make, int index)
      : Block(make, index, "attention"),
        kind_index_(spec->model.has_full_heads(index) ? 1 : 0),
        kind_(spec->model.kinds_of_heads()[kind_index_]),
        heads_(spec->shard.share_of(spec->model.heads)),
        kv_heads_(spec->shard.share_of(kind_.kv_heads)),
        window_(spec->model.window_of(index)),
        slots_(cache_slots(spec->capacity, window_)) {
    const Model& model = spec->model;
    const Format format = spec->arm.attention_precision();
    const int dim = kind_.head_dim;
    if (model.score_divisor > 0) query_factor_ = static_cast<float>(std::sqrt(dim) / model.score_divisor);
    gain_ = make.gain("input_layernorm", model.hidden);
    qkv_ = make.linear(format, qkv_windows(), model.hidden, {0, model.hidden}, model.qkv_bias);
    const auto head_gain = [&](const char* module, float mean) {
      std::vector<RowWindow> windows;
      append_rotated(kind_, module, 1, {0, 1}, dim, windows);
      return make.gain(windows, ".weight", mean);
    };
    if (model.head_norms) {
      query_gain_ = head_gain("self_attn.q_norm", 1 / query_factor_);
      key_gain_ = head_gain("self_attn.k_norm", 1);
    }
    if (model.sinks) sinks_ = make.table({{"self_attn.sinks", model.heads, heads_}}, "", 0, {0, 1}, {1, 3});
    output_ = make.linear(format, {all_rows("self_attn.o_proj", model.hidden)}, model.heads * dim,
                          {heads_.first * dim, heads_.count * dim}, model.output_bias && spec->shard.leads());

    if (spec->arm.fp8_kv) scales_ = {find_cache_scale(model, index, false), find_cache_scale(model, index, true)};

    variant = std::to_string(window_);
    // A GPU stages the keys and values that a pass of prompts sees, in BF16.
    memory = {.state = offset(2 * spec->cached_sequences()),
              .a_token = int64_t{10} * qkv_.weights.rows,
              .of_prefill = int64_t{4} * spec->prompts_a_pass() * slots_ * kv_heads_.count * dim};
  }

  [[nodiscard]] std::vector<const Tensor*> tensors() const override {
    return {&gain_, &qkv_.weights, &qkv_.bias, &query_gain_, &key_gain_, &sinks_, &output_.weights, &output_.bias};
  }

  [[nodiscard]] BlockLaunches prepare(BlockPass& pass) const override {
    const ShardState& shard = pass.shard();
    const ShardWeights& weights = *shard.weights;
    auto* qkv = pass.buffer<Bf16Bits>("qkv", qkv_.weights.rows);
    const Project project{weights.of(qkv_), pass.normed_stream(qkv_, gain_), {.stream = qkv}};
    Attention attention = over_cache(pass.state());
    attention.qkv = qkv;
    attention.rotation = shard.rotations[kind_index_].data();
    attention.query_gain = weights.values_of(query_gain_);
    attention.key_gain = weights.values_of(key_gain_);
    attention.sinks = weights.values_of(sinks_);
    attention.cursors = shard.cursors.data();
    attention.out = pass.buffer<Bf16Bits>("attended", output_.weights.cols);
    const Project output{weights.of(output_), pass.inputs(output_, attention.out), pass.term()};
    BlockLaunches launches{{{StepPart::kProjections, shard.device.prepare(project)},
                            {StepPart::kAttention, {}},
                            {StepPart::kProjections, shard.device.prepare(output)}},
                           output};
    launches.mixer = [&device = shard.device, attention](const Segment& segment) {
      return device.prepare(attention.over(segment.shape, segment.first_token, segment.first_cursor));
    };
    if (slots_ < spec->capacity && pass.has_prompts()) {
      launches.foresee = [this, &device = shard.device, attention](const std::vector<TokenTrace>& tokens) {
        return each_of(tokens, [&](const TokenTrace& token) {
          return NamedValues{{"attended", foresee(device, attention, token)}};
        });
      };
    }
    return launches;
  }

  void check(BlockCheck& check) const override {
    const Vector& attended = check.seen.buffers.at("attended");
    check.compare_projection("QKV", qkv_, gain_, check.seen.buffers.at("qkv"));
    const int position = check.token.position;
    const Attention op = over_cache(check.state());
    const TokenHeads heads(op, kind_.rope, check.seen.buffers.at("qkv"), position);
    const bool is_still_cached = check.token.after < slots_;
    for (int kv_head = 0; is_still_cached && kv_head < op.kv_heads; ++kv_head) {
      const Seen own = cached(check.device(), op, check.token.sequence, kv_head, position, position + 1);
      const Vector key = heads.key(kv_head, reference::column_of(key_gain_));
      check.compare("cached key", own.keys, reference::as_cached(op.keys, key, own.keys));
      check.compare("cached value", own.values, reference::as_cached(op.values, heads.value(kv_head), own.values));
    }
    const auto from_cache = [&](int kv_head) {
      return cached(check.device(), op, check.token.sequence, kv_head, op.first_visible(position), position + 1);
    };
    check.compare("attention", attended,
                  check.seen.foreseen.empty() ? attend(heads, from_cache) : check.seen.foreseen.at("attended"));
    check.compare_term(check.product(output_, 0, attended, {}, check.rows_of(spec->model.hidden)));
  }

  void synthesize_state(Device& device, void* state) const override {
    for (int index = 0; index < 2 * spec->cached_sequences(); ++index) {
      const bool of_values = index >= spec->cached_sequences();
      const Synthetic source{.key = named_key(spec->seed, fmt::format("cache.{}.{}.{}", layer,
                                                                      index % spec->cached_sequences(), of_values)),
                             .global_cols = kind_.head_dim,
                             .deviation = of_values ? 1 : static_cast<float>(kind_.rope.amplitude),
                             .first_row = kv_heads_.first * kHeadStride,
                             .rows_taken = slots_,
                             .rows_apart = kHeadStride};
      device.prepare(Synthesize{.format = spec->arm.cache_precision(),
                                .source = source,
                                .rows = int64_t{kv_heads_.count} * slots_,
                                .cols = kind_.head_dim,
                                .blocks = static_cast<uint8_t*>(state) + offset(index)})();
    }
  }

  [[nodiscard]] int64_t state_bytes_moved(int position) const override {
    return offset(2 * spec->batch) / slots_ * (window_ > 0 ? std::min(window_ - 1, position) : position);
  }

  [[nodiscard]] double other_products() const override {
    const double most_seen = window_ > 0 ? std::min(window_, spec->context) : spec->context;
    const double pairs = most_seen * (most_seen + 1) / 2 + (spec->context - most_seen) * most_seen;
    return 2 * pairs * output_.weights.cols;
  }

 private:
  /// A checkpoint has each head's gate after its query.
  [[nodiscard]] std::vector<RowWindow> qkv_windows() const {
    const Model& model = spec->model;
    const int dim = kind_.head_dim;
    std::vector<RowWindow> windows;
    append_rotated(kind_, "self_attn.q_proj", model.heads, heads_, model.attention_gates ? 2 * dim : dim, windows);
    append_rotated(kind_, "self_attn.k_proj", kind_.kv_heads, kv_heads_, dim, windows);
    if (!kind_.values_are_keys)
      append_rows("self_attn.v_proj", kind_.kv_heads * dim, {kv_heads_.first * dim, kv_heads_.count * dim}, windows);
    for (int head = heads_.first; model.attention_gates && head < heads_.first + heads_.count; ++head)
      append_rows("self_attn.q_proj", 2 * model.heads * dim, {(2 * head + 1) * dim, dim}, windows);
    return windows;
  }

  /// In bytes. The sequences' values count on from their keys.
  [[nodiscard]] int64_t offset(int64_t sequence) const {
    return spec->arm.cache_precision().row_bytes(sequence * kv_heads_.count * slots_ * kind_.head_dim);
  }

  /// The part of the operation that no pass changes.
  [[nodiscard]] Attention over_cache(void* state) const {
    return {.heads = heads_.count,
            .kv_heads = kv_heads_.count,
            .head_dim = kind_.head_dim,
            .capacity = spec->capacity,
            .window = window_,
            .norm_epsilon = spec->model.norm_epsilon,
            .keys = {state, spec->arm.fp8_kv, scales_[0]},
            .values = {static_cast<uint8_t*>(state) + offset(spec->cached_sequences()), spec->arm.fp8_kv, scales_[1]},
            .values_are_keys = kind_.values_are_keys,
            .norms_values = spec->model.value_norms,
            .has_gates = spec->model.attention_gates,
            .query_scale = {query_factor_, spec->model.query_growth, spec->model.query_period}};
  }

  static Seen cached(Device& device, const Attention& op, int sequence, int kv_head, int first, int end) {
    return {reference::cached_positions(device, op, op.keys, sequence, kv_head, first, end),
            reference::cached_positions(device, op, op.values, sequence, kv_head, first, end)};
  }

  [[nodiscard]] Vector attend(const TokenHeads& heads, const std::function<Seen(int kv_head)>& seen_by) const {
    const int group = heads_.count / kv_heads_.count;
    const Vector gain = reference::column_of(query_gain_);
    const Vector sinks = reference::column_of(sinks_);
    Vector attended;
    for (int kv_head = 0; kv_head < kv_heads_.count; ++kv_head) {
      const Seen seen = seen_by(kv_head);
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        const Vector sum = reference::attend(heads.query(head, gain), seen.keys, seen.values,
                                             sinks.empty() ? std::nullopt : std::optional(sinks[head]));
        for (const double value : sum) attended.push_back(value * heads.gate(static_cast<int>(attended.size())));
      }
    }
    return attended;
  }

  /// A prompt's later positions overwrite a ring, so a token's window is made from the ring as it was before the pass,
  /// and from the QKV of the tokens before it.
  [[nodiscard]] Vector foresee(Device& device, const Attention& op, const TokenTrace& token) const {
    const auto heads_at = [&](int position) {
      std::vector<Bf16Bits> qkv(qkv_.weights.rows);
      device.copy(qkv.data(), op.head_input(token.index - (token.position - position), 0),
                  kBf16.row_bytes(std::ssize(qkv)));
      return TokenHeads(op, kind_.rope, widen(qkv), position);
    };
    const int first = op.first_visible(token.position);
    const int first_new = std::max(first, token.position - token.before);
    const Vector gain = reference::column_of(key_gain_);
    std::vector<Seen> seen(op.kv_heads);
    for (int kv_head = 0; kv_head < op.kv_heads; ++kv_head)
      seen[kv_head] = cached(device, op, token.sequence, kv_head, first, first_new);
    for (int position = first_new; position <= token.position; ++position) {
      const TokenHeads heads = heads_at(position);
      for (int kv_head = 0; kv_head < op.kv_heads; ++kv_head) {
        for (const double key : heads.key(kv_head, gain))
          seen[kv_head].keys.push_back(reference::as_cached(op.keys, key));
        for (const double value : heads.value(kv_head))
          seen[kv_head].values.push_back(reference::as_cached(op.values, value));
      }
    }
    return attend(heads_at(token.position), [&](int kv_head) { return std::move(seen[kv_head]); });
  }

  size_t kind_index_;
  Heads kind_;
  Slice heads_;
  Slice kv_heads_;
  float query_factor_ = 1;
  int window_;
  int slots_;
  std::array<float, 2> scales_{1, 1};  // of the cached keys and values
  Tensor gain_;
  LinearTensors qkv_;
  Tensor query_gain_;
  Tensor key_gain_;
  Tensor sinks_;
  LinearTensors output_;
};

}  // namespace

std::unique_ptr<Block> attention_block(const TensorMaker& make, int layer) {
  return std::make_unique<AttentionBlock>(make, layer);
}

}  // namespace rankbench
