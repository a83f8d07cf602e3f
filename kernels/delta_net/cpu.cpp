// Threads take whole key heads of whole sequences. Prompts go a position at a time too, since a state stays in L2, and
// the work is a few hundredths of the matrices'.
#include <cblas.h>

#include <algorithm>

#include "kernels/delta_net/delta_net.hpp"
#include "kernels/device/cpu.hpp"

namespace rankbench::cpu {
namespace {

/// One key head of one of the pass's sequences, with the value heads from `first_head` on that share it.
class DeltaHeads {
 public:
  DeltaHeads(const DeltaNet& op, int sequence, int first_head)
      : op_(op), sequence_(sequence), cursor_(op.cursors[sequence]), first_head_(first_head), dim_(op.head_dim) {}

  void run() const {
    float* query = thread_scratch(int64_t{3} * dim_);
    float* key = query + dim_;
    if (cursor_.position == 0) std::fill_n(op_.state(cursor_.sequence, first_head_), op_.group() * dim_ * dim_, 0.0F);
    for (int index = 0; index < op_.pass.positions; ++index) {
      convolve(index, op_.query_at(first_head_), query);
      convolve(index, op_.key_at(first_head_), key);
      cblas_sscal(dim_, 1 / std::sqrt((squares(query) + kLengthEpsilon) * static_cast<float>(dim_)), query, 1);
      cblas_sscal(dim_, 1 / std::sqrt(squares(key) + kLengthEpsilon), key, 1);
      for (int head = first_head_; head < first_head_ + op_.group(); ++head)
        advance(index, head, query, key, key + dim_);
    }
    remember(op_.query_at(first_head_), dim_);
    remember(op_.key_at(first_head_), dim_);
    remember(op_.value_at(first_head_), op_.group() * dim_);
  }

 private:
  [[nodiscard]] float squares(const float* head) const { return cblas_sdot(dim_, head, 1, head, 1); }

  void convolve(int index, int first_channel, float* head) const {
    for (int i = 0; i < dim_; ++i) head[i] = op_.convolved(sequence_, cursor_, index, first_channel + i);
  }

  void advance(int index, int head, const float* query, const float* key, float* values) const {
    const int64_t token = sequence_ * op_.pass.positions + index;
    float* state = op_.state(cursor_.sequence, head);
    cblas_sscal(dim_ * dim_, std::exp(op_.log_decay(token, head)), state, 1);
    convolve(index, op_.value_at(head), values);
    cblas_sgemv(CblasRowMajor, CblasTrans, dim_, dim_, -1, state, dim_, key, 1, 1, values, 1);
    cblas_sger(CblasRowMajor, dim_, dim_, op_.strength(token, head), key, 1, values, 1, state, dim_);
    cblas_sgemv(CblasRowMajor, CblasTrans, dim_, dim_, 1, state, dim_, query, 1, 0, values, 1);
    const float scale = 1 / std::sqrt(squares(values) / static_cast<float>(dim_) + op_.norm_epsilon);
    for (int column = 0; column < dim_; ++column) op_.store(token, head, column, values[column] * scale);
  }

  void remember(int first_channel, int channels) const {
    for (int index = std::max(0, op_.pass.positions - kConvTaps); index < op_.pass.positions; ++index) {
      const Bf16Bits* input = op_.input(sequence_ * op_.pass.positions + index);
      for (int channel = first_channel; channel < first_channel + channels; ++channel)
        *op_.past(cursor_.sequence, channel, cursor_.position + index) = input[channel];
    }
  }

  const DeltaNet& op_;
  int64_t sequence_;
  Cursor cursor_;
  int first_head_;
  int dim_;
};

}  // namespace

Launch prepare(Cores cores, const DeltaNet& op) {
  return [cores, op] {
    const int heads = op.pass.sequences * op.key_heads;
    in_parallel(std::min(cores.threads, heads), heads, [&](Range range) {
      for (auto i = static_cast<int>(range.begin); i < range.end; ++i)
        DeltaHeads(op, i / op.key_heads, i % op.key_heads * op.group()).run();
    });
  };
}

}  // namespace rankbench::cpu
