#include "suites/kernels/matvec_workload.hpp"

#include "kernels/reference/replica.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

constexpr int kSampledRows = 512;

class MatvecWorkload final : public Replay {
 public:
  MatvecWorkload(Format format, MatrixShape shape, int tokens, const Bench& bench)
      : Replay(bench.device),
        format_(format),
        rows_(shape.rows),
        cols_(shape.cols),
        tokens_(tokens),
        weights_(random_weights(bench.options.seed, "weights", cols_)),
        inputs_(
            synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "input", cols_), tokens, cols_)) {
    const int64_t bytes = format_.matrix_bytes(rows_, cols_);
    const Rotation rotation = plan_rotation(device().info(), bytes);
    copies_ = copies_of(Matrix(device(), format_, rows_, cols_, weights_), rotation.turns);
    if (rotation.evicts) evict_before_samples(ranges_of(copies_));
    outputs_ = Array<float>(device(), rows_ * tokens_ * rotation.turns);
    if (bench.timed) geometry_ = fastest_geometry([&](int geometry) { return prepare_turns(geometry); });
    arrange({bytes, 2 * rows_ * cols_ * tokens_, rotation.launches_per_sample}, prepare_turns(geometry_),
            {outputs_.range()});
  }

  void describe(Record& record) const override {
    int64_t device_bytes = 0;
    for (const MemoryRange& range : copies_.front().ranges()) device_bytes += range.bytes;
    record.metrics["device_bytes"] = static_cast<double>(device_bytes);
    if (device().info().is_gpu()) record.metrics["geometry"] = geometry_;
  }

 private:
  [[nodiscard]] std::vector<Launch> prepare_turns(int geometry) const {
    std::vector<Launch> turns;
    for (const Matrix& copy : copies_) {
      float* output = outputs_.data() + std::ssize(turns) * tokens_ * rows_;
      turns.push_back(device().prepare(Matvec{{copy.view()}, inputs_.data(), output, tokens_, geometry}));
    }
    return turns;
  }

  [[nodiscard]] Check compare() const override {
    const bool on_tensor_cores = device().info().is_gpu() && tokens_ > 1;
    const bool has_replica = device().info().is_gpu() && tokens_ == 1;
    const std::vector<double> inputs = widen(inputs_.download());
    const std::vector<float> outputs = outputs_.download();
    const reference::Replica replica(format_, inputs_.download(0, cols_));
    Comparison comparison = on_tensor_cores ? Comparison("fp64-rms", reference::tensor_core_bound(format_))
                                            : Comparison(has_replica ? "bit-exact" : "fp64", reference::kDotBound);
    for (const int64_t row : reference::sample_indices(rows_, kSampledRows, weights_.key)) {
      const reference::FileRow weights(format_, weights_, row, cols_);
      const std::vector<double> values = weights.values();
      const float replayed = has_replica ? replica.row(weights) : 0;
      for (int64_t token = 0; token < tokens_; ++token) {
        const reference::Dot expected = reference::dot(values, std::span(inputs).subspan(token * cols_, cols_));
        const double scale = on_tensor_cores ? std::sqrt(expected.squares) : expected.magnitude;
        for (int64_t index = token * rows_ + row; index < std::ssize(outputs); index += tokens_ * rows_) {
          if (has_replica) comparison.require_bits("row", row, outputs[index], replayed);
          comparison.add("row", row, outputs[index], expected.value, scale);
        }
      }
    }
    require_finite(comparison, outputs);
    return comparison.result();
  }

  Format format_;
  int64_t rows_;
  int cols_;
  int tokens_;
  int geometry_ = 0;
  Synthetic weights_;
  Array<float> inputs_;
  std::vector<Matrix> copies_;
  Array<float> outputs_;  // [turn][token][row]
};

}  // namespace

std::unique_ptr<Workload> matvec_workload(Format format, MatrixShape shape, int tokens, const Bench& bench) {
  return std::make_unique<MatvecWorkload>(format, shape, tokens, bench);
}

}  // namespace rankbench
