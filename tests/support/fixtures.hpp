// Answers from other people's code; tools/ has the scripts that made them. Tests run from the project's root.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankbench {

struct KnownRow {
  std::vector<uint8_t> bytes;
  std::vector<double> values;
};

/// From the `gguf` and `ml_dtypes` packages.
KnownRow known_row(const std::string& name);

struct KnownLogits {
  int stride = 0;  // every so many of the vocabulary
  std::vector<int> tokens;
  std::vector<double> frequencies;
  double amplitude = 0;
  std::vector<std::vector<std::vector<int>>> routes;  // by step
  std::vector<std::vector<double>> logits;
};

/// From Hugging Face transformers, for seed 1.
KnownLogits known_logits(const std::string& model);

}  // namespace rankbench
