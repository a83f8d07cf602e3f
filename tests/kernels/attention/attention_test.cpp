#include "kernels/attention/attention.hpp"
#include "kernels/attention/reference.hpp"
#include "kernels/moe/reference.hpp"
#include "kernels/tokens/tokens.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

struct AttentionCase {
  int heads;
  int kv_heads;
  int dim;
  int window;
  bool sinks;
  int position;  // of the first sequence's first token
  PassShape pass{};
  bool normed = false;
  int stagger = 0;  // how much further each later sequence is
  bool values_are_keys = false;
  bool has_extras = false;  // gates, normed values, and queries that grow
};

using Vector = std::vector<double>;

constexpr float kEpsilon = 0.1F;

Vector slice(const Vector& values, int64_t index, int dim) {
  return {values.begin() + index * dim, values.begin() + (index + 1) * dim};
}

Vector turn(Vector head, const Vector& gain, const Vector& angles) {
  if (!gain.empty()) head = reference::rms_norm(head, gain, kEpsilon);
  const size_t half = head.size() / 2;
  Vector turned(head.size());
  for (size_t i = 0; i < half; ++i) {
    turned[i] = head[i] * angles[i] - head[half + i] * angles[half + i];
    turned[half + i] = head[half + i] * angles[i] + head[i] * angles[half + i];
  }
  return turned;
}

/// In fp64, over a head's cache from `first` to `last`.
Vector attend(Vector query, const Vector& keys, const Vector& values, int64_t first, int64_t last, const Vector& sink) {
  const auto dim = static_cast<int>(query.size());
  for (double& value : query) value = round_to_bf16(static_cast<float>(value));
  Vector scores;
  for (int64_t seen = first; seen <= last; ++seen)
    scores.push_back(reference::dot(query, slice(keys, seen, dim)).value / std::sqrt(dim));
  scores.insert(scores.end(), sink.begin(), sink.end());
  const Vector shares = reference::softmax(scores);
  Vector sum(dim);
  for (int64_t seen = first; seen <= last; ++seen) {
    for (int i = 0; i < dim; ++i) sum[i] += shares[seen - first] * values[seen * dim + i];
  }
  return sum;
}

/// A cache on the device, and beside it every position that was ever put there: [sequence][kv head][position].
class TestCache {
 public:
  TestCache(Device& device, uint64_t key, const Attention& op, int sequences, bool in_fp8, float scale)
      : memory_(device, int64_t{sequences} * op.kv_heads * op.slots() * op.head_dim * (in_fp8 ? 1 : 2)),
        cache{memory_.data(), in_fp8, in_fp8 ? scale : 1},
        history(int64_t{sequences} * op.kv_heads * op.capacity * op.head_dim) {
    std::vector<uint8_t> bytes(memory_.size(), 0xFF);
    const KvCache on_host{bytes.data(), in_fp8, cache.scale};
    const SyntheticRow random = Synthetic{key, std::ssize(history), 1}.row(0);
    for (const Cursor& cursor : std::span(op.cursors, op.pass.sequences)) {
      for (int i = 0; i < cursor.position * op.kv_heads * op.head_dim; ++i) {
        const int column = i % op.head_dim;
        const int head = i / op.head_dim % op.kv_heads;
        const int position = i / op.head_dim / op.kv_heads;
        const int at = ((cursor.sequence * op.kv_heads + head) * op.capacity + position) * op.head_dim + column;
        const float code = cache.encode(round_to_bf16(random.value(at)));
        on_host.store(op.cache_offset(cursor.sequence, head, position) + column, code);
        history[at] = double{code} * cache.scale;
      }
    }
    before_ = bytes;
    restore();
  }

  void restore() const { memory_.upload(before_); }

  /// Whether the first sequence, which no pass has, is as it was.
  [[nodiscard]] bool spares_others(int sequences) const {
    return std::ranges::equal(memory_.download(0, memory_.size() / sequences),
                              std::span(before_).first(before_.size() / sequences));
  }

 private:
  Array<uint8_t> memory_;
  std::vector<uint8_t> before_;

 public:
  KvCache cache;
  Vector history;
};

class AttentionTest : public DeviceTest {
 protected:
  void expect_right(const AttentionCase& item) {
    for (const bool in_fp8 : {false, true}) {
      EXPECT_TRUE(passes(check(item, in_fp8)))
          << item.heads << " heads of " << item.dim << ", window " << item.window << ", position " << item.position
          << ", " << item.pass.sequences << " x " << item.pass.positions << (in_fp8 ? ", FP8" : "");
    }
  }

 private:
  /// The pass has the cache's sequences backwards and leaves out the first. What was never put in the cache is NaN.
  Check check(const AttentionCase& item, bool in_fp8) {
    const PassShape pass = item.pass;
    const int dim = item.dim;
    const int first_gate = item.heads + (item.values_are_keys ? 1 : 2) * item.kv_heads;
    const int all_heads = first_gate + (item.has_extras ? item.heads : 0);
    std::vector<Cursor> cursors(pass.sequences);
    for (int i = 0; i < pass.sequences; ++i) cursors[i] = {pass.sequences - i, item.position + i * item.stagger};
    const int capacity = cursors.back().position + pass.positions + (item.normed ? 0 : 200);
    const Array<Bf16Bits> qkv = random_bf16(1, pass.tokens() * all_heads * dim);
    const Array<float> rotation = random_floats(2, capacity * dim, 0.7F);
    const Array<Bf16Bits> sinks = random_bf16(3, item.heads, 1, 3);
    const Array<Bf16Bits> gains = random_bf16(6, 2 * dim, 0.3F, 1);
    const Array<Cursor> device_cursors(device(), cursors);
    const Array<Bf16Bits> out(device(), int64_t{pass.tokens()} * item.heads * dim);
    Attention op{pass,
                 item.heads,
                 item.kv_heads,
                 dim,
                 capacity,
                 item.window,
                 qkv.data(),
                 rotation.data(),
                 item.normed ? gains.data() : nullptr,
                 item.normed ? gains.data() + dim : nullptr,
                 kEpsilon,
                 item.sinks ? sinks.data() : nullptr,
                 {},
                 {},
                 cursors.data(),
                 out.data(),
                 item.values_are_keys,
                 item.has_extras,
                 item.has_extras,
                 item.has_extras ? QueryScale{0.8F, 0.3F, 50} : QueryScale{}};
    TestCache keys(device(), 4, op, pass.sequences + 1, in_fp8, 0.03F);
    TestCache values(device(), 5, op, pass.sequences + 1, in_fp8, 0.007F);  // so that some saturate
    op.keys = keys.cache;
    op.values = values.cache;
    op.cursors = device_cursors.data();
    const Launch launch = device().prepare(op);
    launch();
    out.fill_bytes(0xFF);
    keys.restore();
    values.restore();
    launch();  // which must find its scratch memory as the first did

    const Vector inputs = widen(qkv.download());
    const Vector outputs = widen(out.download());
    const Vector all_angles = widen(rotation.download());
    const Vector query_gain = item.normed ? widen(gains.download(0, dim)) : Vector{};
    const Vector key_gain = item.normed ? widen(gains.download(dim, dim)) : Vector{};
    const Vector sink_logits = widen(sinks.download());
    const int group = item.heads / item.kv_heads;
    Comparison comparison("fp64", reference::kBf16Rounding);
    for (int index = 0; index < pass.tokens() * item.kv_heads; ++index) {
      const int token = index / item.kv_heads;
      const int kv = index % item.kv_heads;
      const Cursor cursor = cursors[token / pass.positions];
      const int position = cursor.position + token % pass.positions;
      const int first_row = (cursor.sequence * item.kv_heads + kv) * capacity;
      const Vector angles = slice(all_angles, position, dim);
      const auto input = [&](int head) { return slice(inputs, token * all_heads + head, dim); };
      const std::string where = "token " + std::to_string(token);
      const auto append = [&](TestCache& to, const Vector& exact) {
        Vector held = each_of(exact, [&](double value) { return reference::as_cached(to.cache, value); });
        if (cursor.position + pass.positions - position <= op.slots()) {
          held = reference::cached_positions(device(), op, to.cache, cursor.sequence, kv, position, position + 1);
          comparison.add_vector(where + "'s cache", held, reference::as_cached(to.cache, exact, held));
        }
        std::ranges::copy(held, to.history.begin() + (first_row + position) * dim);
      };
      append(keys, turn(input(item.heads + kv), key_gain, angles));
      const Vector value = input(first_gate - item.kv_heads + kv);
      append(values, item.has_extras ? reference::rms_norm(value, Vector(dim, 1), kEpsilon) : value);
      const int first = item.window > 0 ? std::max(0, position + 1 - item.window) : 0;
      for (int head = kv * group; head < (kv + 1) * group; ++head) {
        Vector query = turn(input(head), query_gain, angles);
        const int periods = 1 + position / 50;
        for (double& element : query) element *= item.has_extras ? 0.8F * (1 + 0.3F * std::log(periods)) : 1;
        Vector expected = attend(query, keys.history, values.history, first_row + first, first_row + position,
                                 item.sinks ? Vector{sink_logits[head]} : Vector{});
        const Vector gates = item.has_extras ? input(first_gate + head) : Vector{};
        for (size_t i = 0; i < gates.size(); ++i) expected[i] *= reference::sigmoid(gates[i]);
        comparison.add_vector(where + ", head " + std::to_string(head), slice(outputs, token * item.heads + head, dim),
                              expected);
      }
    }
    comparison.require(keys.spares_others(pass.sequences + 1) && values.spares_others(pass.sequences + 1),
                       "another sequence's cache changed");
    return comparison.result();
  }
};

TEST_P(AttentionTest, MatchesFp64AtTheEdgesOfTilesAndWindows) {
  for (const int position : {0, 1, 15, 16, 17, 127, 128, 129, 600}) {
    expect_right({16, 2, 64, 128, true, position});
    expect_right({4, 1, 128, 0, false, position, {}, true});
  }
}

TEST_P(AttentionTest, MatchesFp64ForAnyGroupSizeBatchAndLongContexts) {
  expect_right({3, 3, 96, 5, false, 70, {2, 1}, true});
  expect_right({22, 2, 128, 0, true, 170, {3, 1}});
  expect_right({2, 2, 32, 1, true, 9});
  expect_right({2, 1, 64, 0, true, 9000});
}

TEST_P(AttentionTest, SeveralSplitsShareTheMergeOfAnyGroupSize) {
  for (const int dim : {96, 128, 256, 512}) {
    expect_right({7, 1, dim, 0, false, 400});
    expect_right({11, 1, dim, 0, false, 1500, {dim == 256 ? 2 : 1, 1}});
  }
}

TEST_P(AttentionTest, EachSequenceHasItsOwnPosition) {
  expect_right({4, 2, 128, 0, false, 0, {5, 1}, true, 333});
  expect_right({8, 1, 64, 40, true, 3, {140, 1}, false, 1});
  expect_right({2, 1, 64, 0, true, 0, {3, 20}, false, 77});
}

TEST_P(AttentionTest, PromptsGoOnFromACacheAndOverwriteARing) {
  expect_right({2, 1, 128, 0, false, 300, {1, 400}});
  expect_right({1, 1, 128, 300, true, 450, {1, 520}, true});
  expect_right({2, 2, 64, 128, true, 50, {1, 257}});
  expect_right({1, 1, 64, 1, false, 7, {1, 129}});
}

TEST_P(AttentionTest, PromptsMatchFp64) {
  expect_right({2, 1, 128, 0, false, 0, {1, 130}, true});
  expect_right({4, 2, 64, 70, true, 0, {2, 150}});
  expect_right({1, 1, 96, 3, false, 61, {1, 70}});
  expect_right({6, 2, 32, 0, true, 100, {3, 2}, true});
}

TEST_P(AttentionTest, WideHeadsAndTheOptionsOfQwenAndGemma) {
  for (const int dim : {32, 128, 256, 512}) {
    for (const PassShape pass : {PassShape{1, 1}, PassShape{2, 1}, PassShape{1, 70}}) {
      expect_right({3, 1, dim, 0, false, 600, pass, true, 40, dim == 512, true});
      expect_right({2, 2, dim, 40, false, 30, pass, true, 40, dim != 512, dim != 256});
    }
  }
}

TEST_P(AttentionTest, ArgmaxFeedsBackEachSequencesFirstBestTokenAndItsEmbedding) {
  constexpr int kTokens = 70'001;
  constexpr int kFirstToken = 5;
  constexpr int kHidden = 3;
  constexpr int kSequences = 3;
  const std::vector<int32_t> best{0, 40'000, kTokens - 1};
  const Array<Bf16Bits> table = random_bf16(1, (kFirstToken + kTokens) * kHidden);
  const Array<float> logits(device(), std::vector<float>(kSequences * kTokens, -9));
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    for (const int token : {best[sequence], kTokens - 1}) logits.upload({-2}, sequence * kTokens + token);
  }
  const Array<uint64_t> candidates(device(), std::vector<uint64_t>(2 * kSequences * kCandidatesPerShard));
  const Array<Cursor> cursors(device(), std::vector<Cursor>{{0, 7}, {1, 0}, {2, 90}});
  const Array<int32_t> tokens(device(), kSequences);
  const Array<Bf16Bits> stream(device(), kSequences * kHidden);
  device().run(
      ProposeTokens{logits.data(), kSequences, kTokens, kFirstToken, candidates.data() + candidates.size() / 2});
  device().run(AdvanceTokens{candidates.data(), 2, kSequences, tokens.data(), cursors.data()});
  EXPECT_EQ(each_of(cursors.download(), &Cursor::position), (std::vector{8, 1, 91}));
  for (int sequence = 0; sequence < kSequences; ++sequence)
    ASSERT_EQ(tokens.download()[sequence], kFirstToken + best[sequence]);
  device().run(Embed{table.data(), kHidden, tokens.data(), kSequences, stream.data()});
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    EXPECT_EQ(stream.download(sequence * kHidden, kHidden),
              table.download((kFirstToken + best[sequence]) * kHidden, kHidden));
  }
}

ON_EVERY_DEVICE_AND_WITHOUT_WGMMA(AttentionTest);

}  // namespace
}  // namespace rankbench
