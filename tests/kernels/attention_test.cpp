#include "kernels/reference/reference.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

struct AttentionCase {
  int heads;
  int kv_heads;
  int dim;
  int window;
  bool sinks;
  int position;
};

using Vector = std::vector<double>;

Vector slice(const Vector& values, int64_t index, int dim) {
  return {values.begin() + index * dim, values.begin() + (index + 1) * dim};
}

Vector turn(const Vector& head, const Vector& angles) {
  const size_t half = head.size() / 2;
  Vector turned(head.size());
  for (size_t i = 0; i < half; ++i) {
    turned[i] = head[i] * angles[i] - head[half + i] * angles[half + i];
    turned[half + i] = head[half + i] * angles[i] + head[i] * angles[half + i];
  }
  return turned;
}

class AttentionTest : public DeviceTest {
 protected:
  void expect_right(const AttentionCase& item) {
    const auto [heads, kv_heads, dim, window, has_sinks, position] = item;
    SCOPED_TRACE(testing::Message() << heads << " heads of " << dim << ", window " << window << ", position "
                                    << position);
    const int capacity = position + 3;
    const Array<float> qkv = random_floats(1, (heads + 2 * kv_heads) * dim);
    const Array<float> rotation = random_floats(2, capacity * dim);
    const Array<Bf16Bits> sinks = random_bf16(3, heads, 1, 3);
    const Array<Bf16Bits> keys = random_bf16(4, kv_heads * capacity * dim);
    const Array<Bf16Bits> values = random_bf16(5, kv_heads * capacity * dim);
    const Array<DecodeState> state(device(), std::vector{DecodeState{0, position}});
    const Array<float> out(device(), int64_t{heads} * dim);
    device().run(Attention{heads, kv_heads, dim, capacity, window, qkv.data(), rotation.data(),
                           has_sinks ? sinks.data() : nullptr, keys.data(), values.data(), state.data(), out.data()});

    const Vector inputs = widen(qkv.download());
    const Vector angles = slice(widen(rotation.download()), position, dim);
    const Vector cached_keys = widen(keys.download());
    const Vector cached_values = widen(values.download());
    for (int kv = 0; kv < kv_heads; ++kv) {
      const int slot = kv * capacity + position;
      EXPECT_LT(relative_distance(slice(cached_keys, slot, dim), turn(slice(inputs, heads + kv, dim), angles)), 0x1p-8);
      EXPECT_LT(relative_distance(slice(cached_values, slot, dim), slice(inputs, heads + kv_heads + kv, dim)), 0x1p-8);
    }

    const int first = window > 0 ? std::max(0, position + 1 - window) : 0;
    for (int head = 0; head < heads; ++head) {
      const int cache = head / (heads / kv_heads) * capacity;
      const Vector query = turn(slice(inputs, head, dim), angles);
      Vector scores;
      for (int seen = first; seen <= position; ++seen) {
        scores.push_back(reference::dot(query, slice(cached_keys, cache + seen, dim)).value / std::sqrt(dim));
      }
      if (has_sinks) scores.push_back(widen(sinks.download())[head]);
      const Vector shares = reference::softmax(scores);
      Vector expected(dim);
      for (int seen = first; seen <= position; ++seen) {
        for (int i = 0; i < dim; ++i) expected[i] += shares[seen - first] * cached_values[(cache + seen) * dim + i];
      }
      ASSERT_LT(relative_distance(slice(widen(out.download()), head, dim), expected), 1e-5) << "head " << head;
    }
  }
};

TEST_P(AttentionTest, MatchesFp64AtTheEdgesOfTilesAndWindows) {
  for (const int position : {0, 1, 31, 32, 127, 128, 129, 600}) {
    expect_right({16, 2, 64, 128, true, position});
    expect_right({4, 1, 128, 0, false, position});
  }
}

TEST_P(AttentionTest, MatchesFp64ForAnyGroupSizeAndLongContexts) {
  expect_right({3, 3, 64, 5, false, 70});
  expect_right({22, 2, 128, 0, true, 70});
  expect_right({2, 1, 64, 0, true, 5000});
}

TEST_P(AttentionTest, ArgmaxFeedsBackTheFirstBestTokenAndItsEmbedding) {
  constexpr int kTokens = 70'001;
  constexpr int kFirstToken = 5;
  constexpr int kHidden = 3;
  const Array<Bf16Bits> table = random_bf16(1, (kFirstToken + kTokens) * kHidden);
  for (const int best : {0, 40'000, kTokens - 1}) {
    const Array<float> logits(device(), std::vector<float>(kTokens, -9));
    logits.upload({-2}, best);
    logits.upload({-2}, kTokens - 1);
    const Array<uint64_t> candidates(device(), kCandidatesPerShard);
    const Array<DecodeState> state(device(), std::vector{DecodeState{0, 7}});
    const Array<Bf16Bits> stream(device(), kHidden);
    device().run(ProposeTokens{logits.data(), kTokens, kFirstToken, candidates.data()});
    device().run(AdvanceToken{candidates.data(), kCandidatesPerShard, state.data()});
    ASSERT_EQ(state.download()[0].token, kFirstToken + best);
    EXPECT_EQ(state.download()[0].position, 8);
    device().run(Embed{table.data(), kHidden, state.data(), stream.data()});
    EXPECT_EQ(stream.download(), table.download(int64_t{kFirstToken + best} * kHidden, kHidden));
  }
}

ON_EVERY_DEVICE(AttentionTest);

}  // namespace
}  // namespace rankbench
