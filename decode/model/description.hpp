// What `rankbench model` prints.
#pragma once

#include "decode/model/shard.hpp"

namespace rankbench {

/// A model, and the arms whose memory is wanted for one batch and one length of the KV cache.
struct ModelQuestion {
  Model model;
  std::vector<Arm> arms;
  int batch = 1;
  int context = 0;
  int steps = 0;
};

std::string describe_as_text(const ModelQuestion& question);
std::string describe_as_json(const ModelQuestion& question);

}  // namespace rankbench
