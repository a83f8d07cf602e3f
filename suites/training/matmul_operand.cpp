#include "suites/training/matmul_operand.hpp"

#include "kernels/reference/recipes.hpp"
#include "kernels/training/codec.hpp"
#include "suites/training/tiling.hpp"

namespace rankbench {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kPatternWords = 65521;  // a prime, so that no two rows of any shape in use start alike

std::vector<uint8_t> random_codes(uint64_t key, Element element) {
  const int bits = element_bits(element);
  std::vector<uint32_t> words(kPatternWords);
  for (int64_t i = 0; i < kPatternWords * 32 / bits; ++i) {
    const float value = random_bell(key, i);
    uint32_t code = element == Element::kBfloat ? float_to_bf16(value) : bits_as<uint32_t>(value);
    if (bits <= 8) code = encode_element(element, value, largest_code(element) / 3);
    words[i * bits / 32] |= code << (i * bits % 32);
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(words.data());
  return {bytes, bytes + 4 * kPatternWords};
}

int64_t scales_offset(const ScaledTensor& tensor) { return round_up(tensor.code_bytes(), kAlignment); }

}  // namespace

MatmulOperand::MatmulOperand(uint64_t key, std::vector<ScaledTensor> tensors)
    : key_(key),
      tensors_(std::move(tensors)),
      recipe_(tensors_.front().recipe),
      tensor_scale_(
          has_tensor_scale(recipe_.scaling) ? (0.5F + random_fraction(~key, 0)) / largest_code(recipe_.element) : 1),
      pattern_(random_codes(key, recipe_.element)),
      starts_{kAlignment} {
  for (const ScaledTensor& tensor : tensors_) {
    starts_.push_back(starts_.back() + scales_offset(tensor) + round_up(tensor.padded_scale_bytes(), kAlignment));
  }
}

int64_t MatmulOperand::bytes() const {
  int64_t sum = 0;
  for (const ScaledTensor& tensor : tensors_) sum += tensor.bytes();
  return sum;
}

uint32_t MatmulOperand::stored_scale(size_t group, int row, int block) const {
  const int64_t scale_row = recipe_.scaling == Scaling::kTile ? row / 128 : row;
  const float fraction = random_fraction(key_ + 1 + group, scale_row << 20 | block);
  if (recipe_.scaling == Scaling::kMx) return 122 + static_cast<uint32_t>(3 * fraction);
  if (recipe_.scaling == Scaling::kNv) return 0x30 + static_cast<uint32_t>(16 * fraction);  // 0.5 to 2
  return bits_as<uint32_t>((0.5F + fraction) / largest_code(recipe_.element));
}

std::vector<uint8_t> MatmulOperand::scales_of(size_t group) const {
  const ScaledTensor& tensor = tensors_[group];
  std::vector<uint8_t> bytes(tensor.padded_scale_bytes());
  ScaledTensor on_host = tensor;
  on_host.scales = bytes.data();
  const int blocks = tensor.blocks();
  for (int row = 0; row < tensor.rows && !bytes.empty(); row += recipe_.scaling == Scaling::kTile ? 128 : 1) {
    for (int block = 0; block < blocks; ++block)
      store_scale(on_host, recipe_.scaling, blocks, row, block, stored_scale(group, row, block));
  }
  return bytes;
}

Array<uint8_t> MatmulOperand::make(Device& device) const {
  Array<uint8_t> memory = repeat_pattern(device, pattern_, starts_.back());
  device.copy(memory.data(), &tensor_scale_, sizeof tensor_scale_);
  for (size_t group = 0; group < tensors_.size(); ++group) {
    if (tensors_[group].padded_scale_bytes() > 0)
      memory.upload(scales_of(group), starts_[group] + scales_offset(tensors_[group]));
  }
  return memory;
}

ScaledTensor MatmulOperand::view(size_t group, const Array<uint8_t>& memory) const {
  ScaledTensor tensor = tensors_[group];
  tensor.tensor_scale = reinterpret_cast<float*>(memory.data());
  tensor.codes = memory.data() + starts_[group];
  tensor.scales = memory.data() + starts_[group] + scales_offset(tensor);
  return tensor;
}

double MatmulOperand::code_value(size_t group, int64_t index) const {
  const int bits = element_bits(recipe_.element);
  const int64_t place = (starts_[group] * 8 + index * bits) % (kPatternWords * 32);
  uint32_t word = 0;
  memcpy(&word, &pattern_[place / 32 * 4], sizeof word);
  if (bits == 32) return bits_as<float>(word);
  const uint32_t code = (word >> (place % 32)) & ((1U << bits) - 1);
  return bits == 16 ? bf16_to_float(code) : reference::code_value(recipe_.element, code);
}

std::vector<double> MatmulOperand::row(size_t group, int index) const {
  const ScaledTensor& tensor = tensors_[group];
  const int step = block_cols(recipe_.scaling) > 0 ? block_cols(recipe_.scaling) : tensor.cols;
  std::vector<double> values(tensor.cols);
  double scale = tensor_scale_;
  for (int col = 0; col < tensor.cols; ++col) {
    if (col % step == 0 && tensor.padded_scale_bytes() > 0) {
      scale = tensor_scale_ * reference::scale_value(recipe_.scaling, stored_scale(group, index, col / step));
    }
    values[col] = scale * code_value(group, tensor.transposed ? int64_t{col} * tensor.rows + index
                                                              : int64_t{index} * tensor.cols + col);
  }
  return values;
}

}  // namespace rankbench
