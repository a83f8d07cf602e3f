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

/// Tiny checkpoints that Hugging Face transformers saved.
std::vector<std::string> checkpoint_names();
inline std::string checkpoint_folder(const std::string& name) { return "tests/fixtures/checkpoints/" + name; }

/// By sequence and position.
struct KnownLogits {
  std::vector<std::vector<int>> tokens;
  std::vector<std::vector<std::vector<double>>> logits;
};

/// What transformers computes from that checkpoint, in f32.
KnownLogits known_logits(const std::string& name);

}  // namespace rankbench
