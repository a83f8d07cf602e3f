// What one shard holds, reads and needs, worked out without a device, and the same in words.
#pragma once

#include "decode/model/shard.hpp"

namespace rankbench {

enum class Phase { kDecode, kPrefill };

struct Footprint {
  int64_t parameters = 0;
  int64_t parameters_per_token = 0;  // without the embedding and the experts that a token is not routed to
  int64_t head_parameters = 0;
  int64_t weight_bytes = 0;
  int64_t weight_bytes_per_token = 0;
  int64_t expert_bytes = 0;  // of one expert in every layer
  int64_t cache_bytes = 0;
  int64_t recurrent_bytes = 0;
};

Footprint footprint_of(const DecodeSpec& spec);

/// The cached keys and values that a step at this position reads, and the recurrent state that it reads and writes.
int64_t state_bytes_moved(const DecodeSpec& spec, int position);

/// Of a whole prefill, on one shard.
double prefill_flops(const DecodeSpec& spec);

/// At least the memory that a phase takes beyond its weights, KV cache and state: activations, staging, libraries and
/// padding.
int64_t workspace_bytes(const DecodeSpec& spec, Phase phase, bool on_gpu);

/// All of those.
int64_t bytes_needed(const DecodeSpec& spec, Phase phase, bool on_gpu);

/// That can be prefilled and decoded in those bytes, up to kMostBatch; 0 if not even one sequence fits.
int largest_batch(DecodeSpec spec, int64_t bytes, bool on_gpu);

/// A model, and the arms whose memory is wanted for one batch and one length of the KV cache.
struct ModelQuestion {
  Model model;
  std::vector<Arm> arms;
  int batch = 1;
  int context = 0;
  int steps = 0;
  int64_t gpu_bytes = 0;  // that the largest batch must fit in
};

std::string describe_as_text(const ModelQuestion& question);
std::string describe_as_json(const ModelQuestion& question);

}  // namespace rankbench
