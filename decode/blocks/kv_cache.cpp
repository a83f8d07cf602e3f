#include "decode/blocks/kv_cache.hpp"

#include "decode/model/tensors.hpp"

namespace rankbench {

KvCache::KvCache(Device& device, const DecodeSpec& spec)
    : device_(device),
      spec_(spec),
      memory_(device, offset(spec.model.layers, false, 0)),
      rotation_(device, spec.model.rope.table(spec.model.head_dim, spec.capacity)) {}

int64_t KvCache::offset(int layer, bool of_values, int sequence) const {
  const int64_t sequences = (int64_t{2} * layer + (of_values ? 1 : 0)) * spec_.batch + sequence;
  return sequences * spec_.shard.kv_heads.count * spec_.capacity * spec_.model.head_dim;
}

void KvCache::fill_with_synthetic_prompts() const {
  for (int layer = 0; layer < spec_.model.layers; ++layer) {
    for (int sequence = 0; sequence < spec_.batch; ++sequence) {
      for (const bool of_values : {false, true}) {
        device_.prepare(Synthesize{.format = kBf16,
                                   .source = synthetic_cache(spec_, layer, sequence, of_values),
                                   .rows = int64_t{spec_.shard.kv_heads.count} * spec_.capacity,
                                   .cols = spec_.model.head_dim,
                                   .blocks = memory_.data() + offset(layer, of_values, sequence)})();
      }
    }
  }
  device_.synchronize();
}

Attention KvCache::attention(int layer) const {
  return {.heads = spec_.shard.heads.count,
          .kv_heads = spec_.shard.kv_heads.count,
          .head_dim = spec_.model.head_dim,
          .capacity = spec_.capacity,
          .window = spec_.model.window_of(layer),
          .rotation = rotation_.data(),
          .keys = memory_.data() + offset(layer, false, 0),
          .values = memory_.data() + offset(layer, true, 0)};
}

CachedHead KvCache::download(int layer, int sequence, int kv_head, int positions) const {
  const int64_t head = int64_t{kv_head} * spec_.capacity * spec_.model.head_dim;
  const int64_t count = int64_t{positions} * spec_.model.head_dim;
  return {memory_.download(offset(layer, false, sequence) + head, count),
          memory_.download(offset(layer, true, sequence) + head, count)};
}

}  // namespace rankbench
