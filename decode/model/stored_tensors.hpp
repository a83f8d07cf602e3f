// Finding a model's tensors in a checkpoint, under whichever name and layout its family stores them.
#pragma once

#include <set>

#include "decode/model/model.hpp"
#include "kernels/weights/stored.hpp"

namespace rankbench {

/// A whole tensor, named as Llama's checkpoints would name it.
struct TensorName {
  std::string scope;   // "model.layers.3."
  std::string module;  // "self_attn.q_proj"; an expert's are "mlp.gate_proj" and so on, and the router is "mlp.router"
  std::string leaf;    // ".weight", ".bias" or ""
  int rows = 0;
  int cols = 0;  // 0 for a vector, which is read as one column
  int expert = -1;
};

/// Throws UsageError, naming the method, for a checkpoint in AWQ, GPTQ or their like.
void refuse_packed_weights(const Checkpoint& checkpoint);

/// Whether it stores a head that is no copy of the embedding. transformers then uses it, whatever the config says.
bool has_own_head(const Checkpoint& checkpoint);

/// Whether a stored tensor is a buffer, a tied head's copy, a draft layer's, or part of a multimodal model's vision or
/// audio.
bool may_go_unused(const Model& model, std::string_view name);

/// Throws UsageError, naming the tensor, if it is missing, misshapen or of a type that we do not read. Notes the names
/// that it looks at in `used`, if given.
StoredRows find_stored(const Model& model, TensorName name, std::set<std::string>* used);

/// What a layer's FP8 keys or values are multiplied by: the checkpoint's scale, the largest if it has one a head, or
/// else 1. Throws UsageError, naming the tensor, unless it is a positive number.
float find_cache_scale(const Model& model, int layer, bool of_values);

}  // namespace rankbench
