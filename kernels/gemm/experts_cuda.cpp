// A group of GEMMs as one launch of the kernel that decode has for experts, with a routing that is known beforehand.
#include <algorithm>
#include <numeric>

#include "kernels/gemm/gemm.hpp"
#include "kernels/linear/token_kernels.hpp"

namespace rankbench::cuda {
namespace {

bool is_taken(const ScaledTensor& tensor) {
  const bool is_fp8 = tensor.recipe.element == Element::kE4m3 && tensor.recipe.scaling == Scaling::kTensor;
  return !tensor.transposed && tensor.cols % 16 == 0 &&
         (tensor.recipe.element == Element::kBfloat || (is_fp8 && tensor.tensor_scale != nullptr));
}

bool follows(const ScaledTensor& tensor, const ScaledTensor& before) {
  return is_taken(tensor) && tensor.recipe.element == before.recipe.element && tensor.cols == before.cols &&
         tensor.tensor_scale == before.tensor_scale &&
         tensor.codes == static_cast<uint8_t*>(before.codes) + before.code_bytes();
}

bool are_experts(const std::vector<Gemm>& groups) {
  const auto breaks = [](const Gemm& before, const Gemm& group) {
    return !follows(group.left, before.left) || !follows(group.right, before.right) || group.addend != nullptr ||
           group.right.rows != before.right.rows ||
           group.out != before.out + int64_t{before.left.rows} * before.right.rows;
  };
  const Gemm& first = groups.front();
  return is_taken(first.left) && is_taken(first.right) && first.left.recipe.element == first.right.recipe.element &&
         first.out != nullptr && first.addend == nullptr && first.right.rows % 4 == 0 &&
         std::ranges::adjacent_find(groups, breaks) == groups.end();
}

}  // namespace

Launch prepare_as_experts(Gpu& gpu, const std::vector<Gemm>& groups) {
  if (!gpu.uses_wgmma() || !are_experts(groups))
    throw Unsupported("the experts' kernel needs wgmma, and BF16 or FP8 groups that differ only in their left rows");
  std::vector<TokenTile> tiles;
  int places = 0;
  for (int group = 0; group < std::ssize(groups); places += groups[group++].left.rows) {
    for (int done = 0; done < groups[group].left.rows; done += kMostWgmmaTokens)
      tiles.push_back({group, places + done, std::min(kMostWgmmaTokens, groups[group].left.rows - done)});
  }
  std::ranges::stable_sort(tiles, std::greater(), &TokenTile::count);  // so that the blocks end together
  std::vector<int32_t> assignments(places);
  std::iota(assignments.begin(), assignments.end(), 0);
  const int64_t tile_bytes = std::ssize(tiles) * int64_t{sizeof(TokenTile)};
  const std::shared_ptr<void> routing = allocate_device(tile_bytes + kF32.row_bytes(places));
  auto* device_tiles = static_cast<TokenTile*>(routing.get());
  const Grouping grouping{.router = {.experts = static_cast<int>(groups.size())},
                          .tokens = places,
                          .assignments_at = reinterpret_cast<int32_t*>(device_tiles + tiles.size()),
                          .tiles = device_tiles,
                          .tile_tokens = kMostWgmmaTokens,
                          .most_tiles = static_cast<int>(tiles.size())};
  gpu.copy(grouping.tiles, tiles.data(), tile_bytes);
  gpu.copy(grouping.assignments_at, assignments.data(), kF32.row_bytes(places));

  const auto& [left, right] = std::pair(groups.front().left, groups.front().right);
  const bool in_fp8 = left.recipe.element == Element::kE4m3;
  const Launch multiply = prepare_wgmma_tiles(
      gpu, {.weights = {in_fp8 ? kFp8 : kBf16, std::ssize(groups) * right.rows, right.cols, right.codes},
            .grouping = grouping,
            .inputs = {left.codes, nullptr, in_fp8, left.cols},
            .ending = {{.stream = groups.front().out}},
            .tensor_scales = {in_fp8 ? left.tensor_scale : nullptr, right.tensor_scale}});
  return keeping(routing, [&gpu, multiply] {
    gpu.stream();  // so that it starts after what came before, which may write its right operands
    multiply();
  });
}

}  // namespace rankbench::cuda
