// Quantising a row on the host. A check does this for every row of the layers that it covers, which is most of the
// time that a model's case takes.
#include "kernels/weights/quantise.hpp"

#include <vector>

#ifdef __x86_64__
#define RB_FOR_WIDE_VECTORS __attribute__((target_clones("avx512f", "fma", "default")))
#else
#define RB_FOR_WIDE_VECTORS
#endif

namespace rankbench {
namespace {

RB_FOR_WIDE_VECTORS void read_weights(SyntheticRow row, int first, int end, float* weights) {
#pragma omp simd
  for (int col = first; col < end; ++col) weights[col - first] = row.weight(col);
}

template <class Row>
void read_weights(const Row& row, int first, int end, float* weights) {
  for (int col = first; col < end; ++col) weights[col - first] = row.weight(col);
}

RB_FOR_WIDE_VECTORS uint32_t largest_size_among(const float* weights, int count) {
  uint32_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (int i = 0; i < count; ++i) largest = size_bits(weights[i]) > largest ? size_bits(weights[i]) : largest;
  return largest;
}

struct HeldRow {
  const float* weights;

  [[nodiscard]] float weight(int col) const { return weights[col]; }
};

template <class Row>
float quantise(Format format, const Row& row, int first, int cols, int global_cols, uint8_t* blocks) {
  std::vector<float> weights(format == kFp8 ? global_cols : cols);
  if (format == kFp8) {
    read_weights(row, 0, global_cols, weights.data());
    const float scale = fp8_scale_of(row, global_cols, largest_size_among(weights.data(), global_cols));
    for (int col = 0; col < cols; ++col) blocks[col] = float_to_e4m3(weights.at(first + col) / scale);
    return scale;
  }
  read_weights(row, first, first + cols, weights.data());
  if (format == kMxfp4) {
    for (int col = 0; col < cols; col += Mxfp4::kBlockCols, blocks += sizeof(Mxfp4::Block)) {
      const Mxfp4::Block block = quantise_mxfp4(HeldRow{weights.data()}, col, cols);
      memcpy(blocks, &block, sizeof block);
    }
    return 1;
  }
  for (int col = 0; col < cols; ++col, blocks += sizeof(Bf16Bits)) {
    const Bf16Bits bits = float_to_bf16(weights[col]);
    memcpy(blocks, &bits, sizeof bits);
  }
  return 1;
}

}  // namespace

float quantise_row(Format format, const WeightPart& part, int64_t row, uint8_t* blocks) {
  return std::visit(
      [&](const auto& source) {
        return quantise(format, source.row(row), static_cast<int>(source.first_col), part.cols,
                        static_cast<int>(source.global_cols), blocks);
      },
      part.source);
}

}  // namespace rankbench
