// Casts, and norms with a cast of their output, in one pass. Limited by device memory.
//   encode  a block a row, which its threads hold in registers: 32 values each, in units that fill one store
//   decode  the same, in units of 8 values
//   amax    a block for each contiguous stretch
#include <stdexcept>

#include "kernels/training/row_operations.hpp"
#include "kernels/training/row_units.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kColsAThread = 32;
constexpr int kMostThreads = kWidestRow / kColsAThread;

enum class Step { kCast, kRms, kLayer };

/// A thread's share of a row. Beyond the row's end it holds zeros.
template <int Octets>
struct RowShare {
  static constexpr int kUnitCols = 8 * Octets;
  static constexpr int kUnits = kColsAThread / kUnitCols;

  Octet units[kUnits][Octets];

  __device__ static int first_col(int unit) { return static_cast<int>(threadIdx.x + unit * blockDim.x) * kUnitCols; }

  /// Calls `visit(octet, col)` for those within the row.
  template <class Visit>
  __device__ __forceinline__ void for_each(int cols, const Visit& visit) {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (first_col(unit) >= cols) continue;
#pragma unroll
      for (int i = 0; i < Octets; ++i) visit(units[unit][i], first_col(unit) + 8 * i);
    }
  }
};

template <Step Kind, int Octets>
__device__ __forceinline__ void normalise_row(const Norm& op, RowShare<Octets>& share) {
  __shared__ float parts[2][kWarpLanes];
  const int cols = op.out.cols;
  const float per_col = __fdividef(1, static_cast<float>(cols));
  float mean = 0;
  if (Kind == Step::kLayer) {
    share.for_each(cols, [&](const Octet& values, int) {
#pragma unroll
      for (int i = 0; i < 8; ++i) mean += values[i];
    });
    mean = block_sum(mean, parts[0]) * per_col;
  }
  float squares = 0;
  share.for_each(cols, [&](const Octet& values, int) {
#pragma unroll
    for (int i = 0; i < 8; ++i) squares = fmaf(values[i] - mean, values[i] - mean, squares);
  });
  const float inverse_deviation = rsqrtf(block_sum(squares, parts[1]) * per_col + op.epsilon);
  if (threadIdx.x == 0) op.statistics[blockIdx.x] = {mean, inverse_deviation};
  share.for_each(cols, [&](Octet& values, int col) {
    const Octet gain = load_octet(op.gain + col);
    const Octet bias = Kind == Step::kLayer ? load_octet(op.bias + col) : Octet{};
    values = round_octet([&](int i) { return normalise(values[i], mean, inverse_deviation, gain[i], bias[i]); });
  });
}

template <Element E, Scaling S>
__device__ __forceinline__ void encode_row(const ScaledTensor& to, const Amax& amax, float known_amax,
                                           RowShare<2>& share) {
  __shared__ uint32_t parts[kWarpLanes];
  constexpr int kUnitCols = RowShare<2>::kUnitCols;
  constexpr int kBlockCols = block_cols(S) > 0 ? block_cols(S) : kWidestRow;
  const int row = static_cast<int>(blockIdx.x);
  const int blocks = ceil_div(to.cols, kBlockCols);
  const uint32_t sizes[] = {largest_size(share.units[0]), largest_size(share.units[1])};
  const Scale tensor = has_tensor_scale(S) ? scale_of_tensor(E, S, known_amax) : Scale{};
  const Scale of_row =
      S == Scaling::kRow ? scale_of_block(E, S, block_max(max(sizes[0], sizes[1]), parts), tensor) : tensor;
#pragma unroll
  for (int unit = 0; unit < 2; ++unit) {
    uint32_t size = sizes[unit];
#pragma unroll
    for (int lanes = 1; lanes < block_cols(S) / kUnitCols; lanes *= 2)
      size = max(size, __shfl_xor_sync(kAllLanes, size, lanes));
    const int col = share.first_col(unit);
    if (col >= to.cols) continue;
    const Scale scale = block_cols(S) > 0 ? scale_of_block(E, S, size, tensor) : of_row;
    if (S != Scaling::kTensor && col % kBlockCols == 0) store_scale(to, S, blocks, row, col / kBlockCols, scale.stored);
    const Octet& low = share.units[unit][0];
    const Octet& high = share.units[unit][1];
    const int64_t place = (int64_t{row} * to.cols + col) / kUnitCols;
    const float by = scale.multiplier;
    if constexpr (E == Element::kE2m1) {
      static_cast<uint2*>(to.codes)[place] = {encode_fp4(low, by), encode_fp4(high, by)};
    } else {
      static_cast<uint4*>(to.codes)[place] = {encode_fp8<E>(low, 0, by), encode_fp8<E>(low, 4, by),
                                              encode_fp8<E>(high, 0, by), encode_fp8<E>(high, 4, by)};
    }
  }
  if (!has_tensor_scale(S)) return;
  if (row == 0 && threadIdx.x == 0) *to.tensor_scale = __uint_as_float(tensor.stored);
  if (amax.seen == nullptr) return;
  const uint32_t largest = block_max(max(sizes[0], sizes[1]), parts);
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<uint32_t*>(amax.seen), largest);
}

template <Element E, Scaling S, Step Kind>
__global__ void __launch_bounds__(kMostThreads, Kind == Step::kLayer ? 2 : 3) encode_kernel(Norm op) {
  begin_kernel();
  const int64_t start = int64_t{blockIdx.x} * op.out.cols;
  RowShare<E == Element::kBfloat ? 1 : 2> share{};
  share.for_each(op.out.cols, [&](Octet& values, int col) { values = load_octet(op.input + start + col); });
  const float known_amax = has_tensor_scale(S) ? *op.amax.known : 0;
  if constexpr (Kind != Step::kCast) normalise_row<Kind>(op, share);
  if constexpr (E == Element::kBfloat) {
    auto* out = static_cast<Bf16Bits*>(op.out.codes) + start;
    share.for_each(op.out.cols, [&](const Octet& values, int col) { store_octet(out + col, values); });
  } else {
    encode_row<E, S>(op.out, op.amax, known_amax, share);
  }
}

template <Element E, Scaling S>
__global__ void __launch_bounds__(kMostThreads) decode_kernel(Uncast op) {
  using Share = RowShare<1>;
  constexpr int kBlockCols = block_cols(S) > 0 ? block_cols(S) : kWidestRow;
  begin_kernel();
  const ScaledTensor& from = op.from;
  const int row = static_cast<int>(blockIdx.x);
  const int64_t start = int64_t{row} * from.cols;
  uint2 codes[Share::kUnits] = {};
  float scales[Share::kUnits];
#pragma unroll
  for (int unit = 0; unit < Share::kUnits; ++unit) {
    const int col = min(Share::first_col(unit), from.cols - 8);  // no branch, so that all loads are in flight together
    if (E == Element::kE2m1) {
      codes[unit].x = static_cast<const uint32_t*>(from.codes)[(start + col) >> 3];
    } else {
      codes[unit] = static_cast<const uint2*>(from.codes)[(start + col) >> 3];
    }
    scales[unit] = load_scale(from, S, ceil_div(from.cols, kBlockCols), row, col / kBlockCols);
  }
  const auto largest = bits_as<__nv_bfloat162>(kLargestBf16Bits | kLargestBf16Bits >> 16);
#pragma unroll
  for (int unit = 0; unit < Share::kUnits; ++unit) {
    Octet values = round_octet([&](int i) { return decode_one<E>(codes[unit], i) * scales[unit]; });
#pragma unroll
    for (uint32_t& pair : values.pairs) {
      pair = bits_as<uint32_t>(__hmax2_nan(__hmin2_nan(bits_as<__nv_bfloat162>(pair), largest), __hneg2(largest)));
    }
    if (Share::first_col(unit) < from.cols) store_octet(op.to + start + Share::first_col(unit), values);
  }
}

__global__ void clear_kernel(float* amax) {
  begin_kernel();
  *amax = 0;
}

/// From the end backwards, so that a cast which follows finds its first rows in the cache.
__global__ void __launch_bounds__(kMostThreads) amax_kernel(FindAmax op) {
  __shared__ uint32_t parts[kWarpLanes];
  begin_kernel();
  const int64_t start = int64_t{gridDim.x - 1 - blockIdx.x} * kWidestRow;
  Octet octets[RowShare<1>::kUnits];
#pragma unroll
  for (int unit = 0; unit < RowShare<1>::kUnits; ++unit) {
    octets[unit] = load_octet(op.values + min(start + RowShare<1>::first_col(unit), op.count - 8));
  }
  const uint32_t largest = block_max(largest_size(octets), parts);
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<uint32_t*>(op.amax), largest);
}

/// Calls `visit(index)` with the recipe's place in kRecipes as a constant.
template <size_t Index = 0, class Visit>
Launch with_recipe(const Recipe& recipe, const Visit& visit) {
  if constexpr (Index == kRecipes.size()) {
    throw std::invalid_argument("there is no cast for this recipe");
  } else {
    constexpr Recipe kRecipe = kRecipes[Index];
    if (recipe.element != kRecipe.element || recipe.scaling != kRecipe.scaling)
      return with_recipe<Index + 1>(recipe, visit);
    return visit(std::integral_constant<Element, kRecipe.element>{},
                 std::integral_constant<Scaling, kRecipe.scaling>{});
  }
}

template <Step Kind>
Launch prepare_encode(Gpu& gpu, const Norm& op) {
  require_row_width(op.out.cols);
  return with_recipe(op.out.recipe, [&](auto element, auto scaling) {
    return kernel_launch(gpu, encode_kernel<decltype(element)::value, decltype(scaling)::value, Kind>,
                         row_grid(op.out.rows, op.out.cols, kColsAThread), op);
  });
}

}  // namespace

Launch prepare(Gpu& gpu, const FindAmax& op) {
  const auto blocks = static_cast<int>(ceil_div<int64_t>(op.count, kWidestRow));
  return in_sequence({kernel_launch(gpu, clear_kernel, {1, 1, 0, cudaSharedmemCarveoutDefault}, op.amax),
                      kernel_launch(gpu, amax_kernel, row_grid(blocks, kWidestRow, kColsAThread), op)});
}

Launch prepare(Gpu& gpu, const Cast& op) {
  return prepare_encode<Step::kCast>(gpu, {NormKind::kRms, op.from, nullptr, nullptr, 0, op.to, nullptr, op.amax});
}

Launch prepare(Gpu& gpu, const Norm& op) {
  return op.kind == NormKind::kRms ? prepare_encode<Step::kRms>(gpu, op) : prepare_encode<Step::kLayer>(gpu, op);
}

Launch prepare(Gpu& gpu, const Uncast& op) {
  require_row_width(op.from.cols);
  return with_recipe(op.from.recipe, [&](auto element, auto scaling) {
    if constexpr (decltype(element)::value == Element::kBfloat) {
      return prepare(
          gpu, Cast{static_cast<const Bf16Bits*>(op.from.codes), plain_tensor(op.to, op.from.rows, op.from.cols)});
    } else {
      return kernel_launch(gpu, decode_kernel<decltype(element)::value, decltype(scaling)::value>,
                           row_grid(op.from.rows, op.from.cols, kColsAThread), op);
    }
  });
}

}  // namespace rankbench::cuda
