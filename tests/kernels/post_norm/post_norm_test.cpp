#include "kernels/post_norm/post_norm.hpp"

#include "kernels/post_norm/reference.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

using PostNormTest = DeviceTest;

TEST_P(PostNormTest, MatchesFp64WithOneTermOrTwoAtAnyWidthAndBatch) {
  constexpr float kEpsilon = 0.01F;
  for (const auto& [tokens, hidden] : {std::pair{3, 8}, {3, 2816}, {3, 8200}, {1, 8}, {1, 5376}}) {
    for (const bool has_two : {false, true}) {
      const Array<Bf16Bits> terms = random_bf16(1, 2 * tokens * hidden, 0.2F);
      const Array<Bf16Bits> gains = random_bf16(2, 3 * hidden, 0.3F, 1);
      const Array<Bf16Bits> scalar = random_bf16(3, 1, 0.1F, 0.5F);
      const Array<Bf16Bits> stream = random_bf16(4, tokens * hidden);
      const auto row = [&](const Array<Bf16Bits>& rows, int index) {
        return widen(rows.download(index * hidden, hidden));
      };
      std::vector<std::vector<double>> expected;
      for (int token = 0; token < tokens; ++token) {
        std::vector own{row(terms, token), row(terms, tokens + token)};
        own.resize(has_two ? 2 : 1);
        expected.push_back(reference::add_normed(row(stream, token), own, {row(gains, 0), row(gains, 1), row(gains, 2)},
                                                 has_two ? widen(scalar.download()).front() : 1, kEpsilon));
      }
      device().run(AddNormed{tokens,
                             hidden,
                             {terms.data(), has_two ? terms.data() + tokens * hidden : nullptr},
                             {gains.data() + hidden, gains.data() + 2 * hidden},
                             gains.data(),
                             has_two ? scalar.data() : nullptr,
                             kEpsilon,
                             stream.data()});
      for (int token = 0; token < tokens; ++token)
        EXPECT_LT(relative_distance(row(stream, token), expected[token]), reference::kBf16Rounding)
            << tokens << " x " << hidden << " " << has_two;
    }
  }
}

ON_CPU_AND_CUDA(PostNormTest);

}  // namespace
}  // namespace rankbench
