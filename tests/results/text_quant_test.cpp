#include "results/text_quant.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/text.hpp"

namespace rankbench {
namespace {

Record quant_record(const std::string& format, const std::string& provider, std::optional<double> seconds) {
  return {.name = "quant/" + format + "/8x256",
          .suite = "quant",
          .provider = provider,
          .params = {{{"format", format}, {"rows", 8}, {"cols", 256}}},
          .seconds = seconds ? std::optional(summarize({*seconds})) : std::nullopt,
          .metrics = {{"bits_per_weight", 4.5}, {"compression_ratio", 32 / 4.5}, {"rms_error", 0.0712}}};
}

TEST(QuantTable, SetsTheTwoWaysSideBySideAndLeavesGapsForWhatWasNotTimed) {
  const std::vector<Record> records{quant_record("q4_k", "native", 2e-3), quant_record("q4_k", "cublaslt", 7e-3),
                                    quant_record("q4_0", "native", std::nullopt)};
  std::string text = render_quant(group_by_case(records));
  text.erase(std::unique(text.begin(), text.end(), [](char a, char b) { return a == ' ' && b == ' '; }), text.end());
  EXPECT_TRUE(mentions(text, "q4_k 4.50 7.11 7.12% 2.00 ms 7.00 ms 3.50\nq4_0 4.50 7.11 7.12% - - -\n"));
  EXPECT_EQ(render_quant({}), "");
}

}  // namespace
}  // namespace rankbench
