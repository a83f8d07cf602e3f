// A traced step against plain fp64 on the host. Each weight row is remade as it is needed, so no model is held in
// memory.
#pragma once

#include "core/check.hpp"
#include "decode/blocks/layers.hpp"
#include "decode/model/tensors.hpp"
#include "kernels/formats/reference.hpp"
#include "kernels/linear/reference.hpp"

namespace rankbench::reference {

using Vector = std::vector<double>;

/// One of a tensor's stacked matrices. Padding is zero.
class TensorRows {
 public:
  explicit TensorRows(const Tensor& tensor, int which = 0);

  [[nodiscard]] Vector row(int64_t index) const;

 private:
  Format format_;
  int cols_;
  std::vector<WeightPart> parts_;
};

/// A small tensor, row after row; empty if it is.
Vector column_of(const Tensor& tensor, int which = 0);

/// weights * inputs + bias, for some rows of one of the stacked matrices.
std::vector<Dot> project(const LinearTensors& linear, int which, const Vector& inputs,
                         const std::vector<int64_t>& rows);

}  // namespace rankbench::reference

namespace rankbench {

/// One token in one block: what the device computed there, and ways to compare that with fp64.
class BlockCheck {
 public:
  using Vector = reference::Vector;

  BlockCheck(const ShardState& shard, size_t block, const StepTrace& trace, const TokenTrace& its_token,
             Comparison& comparison)
      : token(its_token),
        seen(token.blocks.at(block)),
        shard_(shard),
        block_(block),
        trace_(trace),
        comparison_(comparison) {}

  [[nodiscard]] Device& device() const { return shard_.device; }
  [[nodiscard]] void* state() const { return shard_.states.data() + shard_.state_offsets[block_]; }
  /// All of `count` rows for the last token, and a sample of them for the others.
  [[nodiscard]] std::vector<int64_t> rows_of(int64_t count) const;
  /// Those rows of one of the stacked matrices, times `values` under the norm of `gain`, which may be empty.
  [[nodiscard]] Vector product(const LinearTensors& matrix, int which, const Vector& values, const Tensor& gain,
                               const std::vector<int64_t>& rows) const;

  void require(bool holds, const std::string& fault) { comparison_.require(holds, named(fault)); }
  /// With `rows`, only those of `actual` are expected.
  void compare(const std::string& what, std::span<const double> actual, std::span<const double> expected,
               const std::vector<int64_t>& rows = {});
  /// Of a matrix times the normed stream.
  void compare_projection(const std::string& what, const LinearTensors& matrix, const Tensor& gain,
                          const Vector& actual);
  /// `term` is the block's output at `rows_of(hidden)`.
  void compare_term(Vector term);
  void compare_all_reduce(const Group& shards);

  const TokenTrace& token;
  const BlockTrace& seen;

 private:
  [[nodiscard]] std::string named(const std::string& what) const;

  const ShardState& shard_;
  size_t block_;
  const StepTrace& trace_;
  Comparison& comparison_;
};

/// One sequence's logits from all shards, end to end, on every member.
std::vector<float> gather_logits(const DecodeSpec& spec, const Group& shards, const StepTrace& trace, int sequence = 0);

/// Checks the step or the prompt that was just traced, at the model's full width and the real context. Each stage of
/// the first and the last layer, and of one block of every other kind, is compared with fp64 from the inputs that the
/// device had: all its rows for the last token, and a sample of them for the others. So are the embedding, the cache,
/// the experts chosen, the all-reduces, sampled logits and the tokens fed back. `shards` holds all of them, or this one
/// alone if it ran disconnected; every member must call.
Check check_step(const ShardState& state, const Group& shards, const StepTrace& trace);

}  // namespace rankbench
