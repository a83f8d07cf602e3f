#include "kernels/formats/quantise.hpp"

namespace rankbench {
namespace {

template <class Row>
float quantise(Format format, const Row& row, int first, int end, int global_cols, uint8_t* blocks) {
  if (format == kMxfp4) {
    for (int col = first; col < end; col += Mxfp4::kBlockCols, blocks += sizeof(Mxfp4::Block)) {
      const Mxfp4::Block block = quantise_mxfp4(row, col, end);
      memcpy(blocks, &block, sizeof block);
    }
    return 1;
  }
  if (format == kBf16) {
    for (int col = first; col < end; ++col, blocks += sizeof(Bf16Bits)) {
      const Bf16Bits bits = float_to_bf16(row.weight(col));
      memcpy(blocks, &bits, sizeof bits);
    }
    return 1;
  }
  const float scale = fp8_scale_of(row, global_cols, largest_size_bits(row, 0, global_cols, 1));
  for (int col = first; col < end; ++col) *blocks++ = float_to_e4m3(row.weight(col) / scale);
  return scale;
}

}  // namespace

float quantise_row(Format format, const WeightPart& part, int64_t row, uint8_t* blocks) {
  return std::visit(
      [&](const auto& source) {
        const auto first = static_cast<int>(source.first_col);
        return quantise(format, source.row(row), first, first + part.cols, static_cast<int>(source.global_cols),
                        blocks);
      },
      part.source);
}

}  // namespace rankbench
