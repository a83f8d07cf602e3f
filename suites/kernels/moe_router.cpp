// A router for one token: BF16 logits, then top-k and softmax.
#include "kernels/reference/reference.hpp"
#include "suites/kernels/moe_workloads.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

class RouterWorkload final : public Replay {
 public:
  RouterWorkload(MoeShape shape, const Bench& bench)
      : Replay(bench.device),
        shape_(shape),
        source_(random_weights(bench.options.seed, "router", shape_.hidden)),
        input_(synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "input", shape_.hidden), 1,
                                      shape_.hidden)) {
    const int64_t bytes = kBf16.matrix_bytes(shape_.experts, shape_.hidden);
    const Rotation rotation = plan_rotation(device().info(), bytes);
    copies_ = copies_of(Matrix(device(), kBf16, shape_.experts, shape_.hidden, source_), rotation.turns);
    if (rotation.evicts) evict_before_samples(ranges_of(copies_));
    logits_ = Array<float>(device(), shape_.experts);
    ids_ = Array<int32_t>(device(), int64_t{rotation.turns} * shape_.top_k);
    shares_ = Array<float>(device(), ids_.size());
    std::vector<Launch> turns;
    for (const Matrix& copy : copies_) {
      const int64_t slot = std::ssize(turns) * shape_.top_k;
      const TopK top_k{logits_.data(), {shape_.experts, shape_.top_k, ids_.data() + slot, shares_.data() + slot}};
      const Matvec scores{{copy.view()}, input_.data(), logits_.data()};
      turns.push_back(in_sequence({device().prepare(scores), device().prepare(top_k)}));
    }
    arrange({bytes, 2L * shape_.experts * shape_.hidden, rotation.launches_per_sample}, std::move(turns),
            {shares_.range(), ids_.range(), logits_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    const std::vector<double> input = widen(input_.download());
    std::vector<double> logits;
    double magnitude = 0;
    for (int expert = 0; expert < shape_.experts; ++expert) {
      const reference::Dot logit = reference::dot(reference::matrix_row(kBf16, source_, expert, shape_.hidden), input);
      logits.push_back(logit.value);
      magnitude = std::max(magnitude, logit.magnitude);
    }
    std::vector<double> best;
    for (const int expert : reference::top_k(logits, shape_.top_k)) best.push_back(logits[expert]);
    const std::vector<double> expected = reference::softmax(best);

    const std::vector<int32_t> ids = ids_.download();
    const std::vector<float> shares = shares_.download();
    Comparison comparison("fp64", reference::kDotBound);
    for (size_t first = 0; first < ids.size(); first += shape_.top_k) {
      comparison.require(
          reference::is_top_k(std::span(ids).subspan(first, shape_.top_k), logits, reference::kDotBound * magnitude),
          "the router chose the wrong experts");
      for (int slot = 0; slot < shape_.top_k; ++slot) {
        comparison.add("the weight in slot", slot, shares[first + slot], expected[slot], expected[slot] * magnitude);
      }
    }
    return comparison.result();
  }

  MoeShape shape_;
  Synthetic source_;
  Array<float> input_;
  std::vector<Matrix> copies_;
  Array<float> logits_;
  Array<int32_t> ids_;  // [turn][top_k], as is the next
  Array<float> shares_;
};

}  // namespace

std::unique_ptr<Workload> router_workload(MoeShape shape, const Bench& bench) {
  return std::make_unique<RouterWorkload>(shape, bench);
}

}  // namespace rankbench
