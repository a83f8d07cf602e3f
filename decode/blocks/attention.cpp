// Grouped-query attention over a KV cache: RMSNorm, QKV, RoPE, attention and the output projection.
#include <fmt/format.h>

#include <complex>

#include "core/errors.hpp"
#include "decode/blocks/step_check.hpp"
#include "decode/model/stored_tensors.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/attention/reference.hpp"

namespace rankbench {
namespace {

using reference::Vector;

constexpr int64_t kHeadStride = 1 << 24;  // rows between heads of the synthetic cache, whatever its capacity

/// Kernels pair element i of a head with i + head_dim / 2. Where only the start of a head is rotated, its rows are
/// reordered to suit; scores do not change, since queries and keys are reordered alike.
void add_heads(const Model& model, const std::string& module, int whole_heads, Slice heads, bool rotated,
               std::vector<RowWindow>& windows) {
  const int dim = model.head_dim;
  const auto add = [&](int first, int count) {
    const int place = windows.empty() ? 0 : windows.back().first_row + windows.back().rows.count;
    windows.push_back({module, whole_heads * dim, {first, count}, place});
  };
  const int still = model.rope.still_pairs;
  const int turning = dim / 2 - still;
  if (!rotated || still == 0) return add(heads.first * dim, heads.count * dim);
  for (int head = heads.first; head < heads.first + heads.count; ++head) {
    for (int half = 0; half < 2; ++half) {
      add(head * dim + half * turning, turning);
      add(head * dim + 2 * turning + half * still, still);
    }
  }
}

/// One token's queries, keys and values in fp64, normed and rotated to its position.
class TokenHeads {
 public:
  TokenHeads(const DecodeSpec& spec, Vector qkv, int position) : spec_(spec), qkv_(std::move(qkv)) {
    const Rope& rope = spec.model.rope;
    for (const double frequency : rope.frequencies(spec.model.head_dim, spec.capacity))
      turns_.push_back(std::polar<double>(rope.amplitude, frequency * position));
  }

  [[nodiscard]] Vector query(int head, const Vector& gain) const { return turned(head, gain); }
  [[nodiscard]] Vector key(int kv_head, const Vector& gain) const {
    return turned(spec_.shard.heads.count + kv_head, gain);
  }
  [[nodiscard]] Vector value(int kv_head) const {
    return plain(spec_.shard.heads.count + spec_.shard.kv_heads.count + kv_head);
  }

 private:
  [[nodiscard]] Vector plain(int64_t head) const {
    return {qkv_.begin() + head * spec_.model.head_dim, qkv_.begin() + (head + 1) * spec_.model.head_dim};
  }

  [[nodiscard]] Vector turned(int head, const Vector& gain) const {
    Vector values = gain.empty() ? plain(head) : reference::rms_norm(plain(head), gain, spec_.model.norm_epsilon);
    for (size_t i = 0, j = values.size() / 2; i < turns_.size(); ++i, ++j) {
      const std::complex<double> pair = std::complex(values[i], values[j]) * turns_[i];
      values[i] = pair.real();
      values[j] = pair.imag();
    }
    return values;
  }

  const DecodeSpec& spec_;
  Vector qkv_;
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
        window_(spec->model.window_of(index)),
        slots_(cache_slots(spec->capacity, window_)) {
    const Model& model = spec->model;
    const Shard& shard = spec->shard;
    const Format format = spec->arm.attention_precision();
    std::vector<RowWindow> qkv;
    add_heads(model, "self_attn.q_proj", model.heads, shard.heads, true, qkv);
    add_heads(model, "self_attn.k_proj", model.kv_heads, shard.kv_heads, true, qkv);
    add_heads(model, "self_attn.v_proj", model.kv_heads, shard.kv_heads, false, qkv);
    gain_ = make.gain("input_layernorm", model.hidden);
    qkv_ = make.linear(format, qkv, model.hidden, {0, model.hidden}, model.qkv_bias);
    if (model.head_norms) {
      query_gain_ = make.gain("self_attn.q_norm", model.head_dim);
      key_gain_ = make.gain("self_attn.k_norm", model.head_dim);
    }
    if (model.sinks) sinks_ = make.table({{"self_attn.sinks", model.heads, shard.heads}}, "", 0, {0, 1}, {1, 3});
    output_ = make.linear(format, {all_rows("self_attn.o_proj", model.hidden)}, model.heads * model.head_dim,
                          {shard.heads.first * model.head_dim, shard.heads.count * model.head_dim},
                          model.output_bias && shard.leads());

    if (spec->arm.fp8_kv) scales_ = {find_cache_scale(model, index, false), find_cache_scale(model, index, true)};

    variant = std::to_string(window_);
    // A GPU stages the keys and values that a pass of prompts sees, in BF16.
    const int64_t prompts = std::clamp(spec->pass_tokens / std::max(1, spec->context), 1, spec->batch);
    memory = {.state = offset(2 * spec->batch),
              .a_token = int64_t{10} * qkv_.weights.rows,
              .of_prefill = 4 * prompts * slots_ * shard.kv_heads.count * model.head_dim};
  }

  [[nodiscard]] std::vector<const Tensor*> tensors() const override {
    return {&gain_, &qkv_.weights, &qkv_.bias, &query_gain_, &key_gain_, &sinks_, &output_.weights, &output_.bias};
  }

  [[nodiscard]] BlockLaunches prepare(BlockPass& pass) const override {
    if (const int from = spec->model.queries_grow_from; from > 0 && spec->capacity > from) {
      throw Unsupported(
          fmt::format("rankbench does not model how {} scales queries beyond {} positions (llama_4_scaling_beta)",
                      spec->model.name, from));
    }
    const ShardState& shard = pass.shard();
    const ShardWeights& weights = *shard.weights;
    auto* qkv = pass.buffer<Bf16Bits>("qkv", qkv_.weights.rows);
    const Project project{weights.of(qkv_), pass.normed_stream(qkv_, gain_), {.stream = qkv}};
    Attention attention = over_cache(pass.state());
    attention.pass = pass.shape();
    attention.qkv = qkv;
    attention.rotation = shard.rotation.data();
    attention.query_gain = weights.values_of(query_gain_);
    attention.key_gain = weights.values_of(key_gain_);
    attention.sinks = weights.values_of(sinks_);
    attention.cursors = shard.cursors.data();
    attention.out = pass.buffer<Bf16Bits>("attended", output_.weights.cols);
    const Project output{weights.of(output_), pass.inputs(output_, attention.out), pass.term()};
    BlockLaunches launches{{{StepPart::kProjections, shard.device.prepare(project)},
                            {StepPart::kAttention, shard.device.prepare(attention)},
                            {StepPart::kProjections, shard.device.prepare(output)}},
                           output};
    if (slots_ < spec->capacity && attention.pass.positions > 1) {
      launches.foresee = [this, &device = shard.device, attention](const TokenTrace& token) {
        return foresee(device, attention, token);
      };
    }
    return launches;
  }

  void check(BlockCheck& check) const override {
    const Vector& attended = check.seen.buffers.at("attended");
    check.compare_projection("QKV", qkv_, gain_, check.seen.buffers.at("qkv"));
    const int position = check.token.position;
    const TokenHeads heads(*spec, check.seen.buffers.at("qkv"), position);
    const Attention op = over_cache(check.state());
    const bool is_still_cached = check.last_position() - position < slots_;
    for (int kv_head = 0; is_still_cached && kv_head < op.kv_heads; ++kv_head) {
      const Seen own = cached(check.device(), op, check.token.sequence, kv_head, position, position + 1);
      const Vector key = heads.key(kv_head, reference::column_of(key_gain_));
      check.compare("cached key", own.keys, reference::as_cached(op.keys, key, own.keys));
      check.compare("cached value", own.values, reference::as_cached(op.values, heads.value(kv_head), own.values));
    }
    const auto from_cache = [&](int kv_head) {
      return cached(check.device(), op, check.token.sequence, kv_head, op.first_visible(position), position + 1);
    };
    check.compare("attention", attended, check.seen.foreseen.empty() ? attend(heads, from_cache) : check.seen.foreseen);
    check.compare_term(check.product(output_, 0, attended, {}, check.rows_of(spec->model.hidden)));
  }

  void synthesize_state(Device& device, void* state) const override {
    for (int index = 0; index < 2 * spec->batch; ++index) {
      const bool of_values = index >= spec->batch;
      const Synthetic source{
          .key = named_key(spec->seed, fmt::format("cache.{}.{}.{}", layer, index % spec->batch, of_values)),
          .global_cols = spec->model.head_dim,
          .deviation = of_values ? 1 : static_cast<float>(spec->model.rope.amplitude),
          .first_row = spec->shard.kv_heads.first * kHeadStride,
          .rows_taken = slots_,
          .rows_apart = kHeadStride};
      device.prepare(Synthesize{.format = spec->arm.cache_precision(),
                                .source = source,
                                .rows = int64_t{spec->shard.kv_heads.count} * slots_,
                                .cols = spec->model.head_dim,
                                .blocks = static_cast<uint8_t*>(state) + offset(index)})();
    }
  }

  [[nodiscard]] int64_t state_bytes_read(int position) const override {
    return memory.state / slots_ * (window_ > 0 ? std::min(window_ - 1, position) : position);
  }

  [[nodiscard]] double other_products() const override {
    const double most_seen = window_ > 0 ? std::min(window_, spec->context) : spec->context;
    const double pairs = most_seen * (most_seen + 1) / 2 + (spec->context - most_seen) * most_seen;
    return 2 * pairs * output_.weights.cols;
  }

 private:
  /// In bytes. The sequences' values count on from their keys.
  [[nodiscard]] int64_t offset(int64_t sequence) const {
    return spec->arm.cache_precision().row_bytes(sequence * spec->shard.kv_heads.count * slots_ * spec->model.head_dim);
  }

  /// The part of the operation that no pass changes.
  [[nodiscard]] Attention over_cache(void* state) const {
    return {.heads = spec->shard.heads.count,
            .kv_heads = spec->shard.kv_heads.count,
            .head_dim = spec->model.head_dim,
            .capacity = spec->capacity,
            .window = window_,
            .norm_epsilon = spec->model.norm_epsilon,
            .keys = {state, spec->arm.fp8_kv, scales_[0]},
            .values = {static_cast<uint8_t*>(state) + offset(spec->batch), spec->arm.fp8_kv, scales_[1]}};
  }

  static Seen cached(Device& device, const Attention& op, int sequence, int kv_head, int first, int end) {
    return {reference::cached_positions(device, op, op.keys, sequence, kv_head, first, end),
            reference::cached_positions(device, op, op.values, sequence, kv_head, first, end)};
  }

  [[nodiscard]] Vector attend(const TokenHeads& heads, const std::function<Seen(int kv_head)>& seen_by) const {
    const int group = spec->shard.heads.count / spec->shard.kv_heads.count;
    const Vector gain = reference::column_of(query_gain_);
    const Vector sinks = reference::column_of(sinks_);
    Vector attended;
    for (int kv_head = 0; kv_head < spec->shard.kv_heads.count; ++kv_head) {
      const Seen seen = seen_by(kv_head);
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        const Vector sum = reference::attend(heads.query(head, gain), seen.keys, seen.values,
                                             sinks.empty() ? std::nullopt : std::optional(sinks[head]));
        attended.insert(attended.end(), sum.begin(), sum.end());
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
      return TokenHeads(*spec, widen(qkv), position);
    };
    const int first = op.first_visible(token.position);
    const int first_new = std::max(first, token.position - token.index % op.pass.positions);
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
