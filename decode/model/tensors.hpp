// One shard's matrices, as windows of the model's synthetic or stored tensors. Nothing here allocates or reads weights.
#pragma once

#include <functional>
#include <set>

#include "decode/model/shard.hpp"
#include "kernels/formats/synthetic.hpp"
#include "kernels/weights/weights.hpp"

namespace rankbench {

/// A vector is one column. A tensor that the model or the shard does not have is empty.
struct Tensor {
  std::string name;  // no other tensor of the shard has it
  Format format = kBf16;
  int stacked = 0;  // matrices, one for each expert
  int read = 1;     // of them, by each token
  int rows = 0;     // of each, with padding
  int cols = 0;
  int used_rows = 0;  // without it
  int used_cols = 0;
  std::function<std::vector<WeightPart>(int which)> parts;
  bool is_learnt = true;  // or else it does not count among the parameters

  [[nodiscard]] bool empty() const { return stacked == 0; }
  [[nodiscard]] int64_t elements() const { return int64_t{stacked} * used_rows * used_cols; }

  /// The format's own size.
  [[nodiscard]] int64_t bytes() const {
    return format.matrix_bytes(int64_t{stacked} * used_rows, round_up(used_cols, format.block_cols()));
  }
};

struct LinearTensors {
  Tensor weights;
  Tensor bias;
};

/// Some rows of a whole tensor, and where they go.
struct RowWindow {
  std::string module;
  int whole_rows;
  Slice rows;
  int first_row = 0;
  int row_step = 1;
};

struct Spread {
  float deviation;
  float mean = 0;
};

inline RowWindow all_rows(const std::string& module, int rows) { return {module, rows, {0, rows}}; }

/// Places some rows after those that `windows` already has.
inline void append_rows(const std::string& module, int whole_rows, Slice rows, std::vector<RowWindow>& windows) {
  windows.push_back(
      {module, whole_rows, rows, windows.empty() ? 0 : windows.back().first_row + windows.back().rows.count});
}

struct TensorName;

/// Names a module's tensors as checkpoints do, and cuts a shard's windows from them.
class TensorMaker {
 public:
  /// With `used`, the name of each stored tensor is added to it when it is looked up.
  explicit TensorMaker(const DecodeSpec& spec, std::set<std::string>* used = nullptr)
      : spec_(std::make_shared<const DecodeSpec>(spec)), used_(used) {}

  [[nodiscard]] const std::shared_ptr<const DecodeSpec>& spec() const { return spec_; }
  [[nodiscard]] TensorMaker in_layer(int layer) const;

  /// A vector if `whole_cols` is 0.
  [[nodiscard]] Tensor table(const std::vector<RowWindow>& windows, const std::string& leaf, int whole_cols, Slice cols,
                             Spread spread, bool of_experts = false) const;
  [[nodiscard]] Tensor gain(const std::string& module, int size) const;
  /// Some stretches of a norm's gain, or of another vector whose synthetic values are near `mean`.
  [[nodiscard]] Tensor gain(const std::vector<RowWindow>& windows, const std::string& leaf, float mean = 1) const;
  /// Its outputs have the deviation of its inputs, which keeps activations finite at any depth.
  [[nodiscard]] LinearTensors linear(Format format, const std::vector<RowWindow>& windows, int whole_cols, Slice cols,
                                     bool biased, bool of_experts = false) const;

 private:
  [[nodiscard]] WeightSource source(const TensorName& name, int first_row, int first_col, Spread spread) const;

  std::shared_ptr<const DecodeSpec> spec_;
  std::set<std::string>* used_;
  std::string scope_;
};

/// Those before the first layer and after the last.
struct EndTensors {
  explicit EndTensors(const TensorMaker& make);

  Tensor embedding;  // whole on every shard, which saves an all-reduce
  Tensor final_gain;
  Tensor head;
  bool head_is_embedding = false;  // so that it takes no memory of its own
};

/// The token that is fed at `position` when the step's own choice is not.
int synthetic_token(const DecodeSpec& spec, int sequence, int position);

}  // namespace rankbench
