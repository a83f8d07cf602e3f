// GEMM through cuBLASLt, and groups of GEMMs without its grouped call, which CUDA 13.0 lacks.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/errors.hpp"
#include "kernels/device/autotune.hpp"
#include "kernels/device/cuda.hpp"
#include "kernels/gemm/cublaslt.hpp"

namespace rankbench::cuda {

/// Remembers the library's algorithms for each shape, and the fastest of them.
class GemmPlanner {
 public:
  explicit GemmPlanner(Gpu& gpu)
      : gpu_(gpu), library_(gpu.limits().compute_capability), lane_([&gpu] { return gpu.stream(); }) {}

  /// On the GPU's own stream, unless a lane is given.
  Launch prepare(const Gemm& op, const Batch& batch = {}, const Lane* lane = nullptr) {
    Choice& choice = choice_for(op, batch, op.algorithm == kUntuned ? 1 : kMostAlgorithms);
    if (op.algorithm == kAutotuned && !choice.fastest) {
      const auto launches_of = [&](int way) { return std::vector{library_.launch(op, choice.plans[way], lane_)}; };
      choice.fastest = winner(Autotuner(gpu_, static_cast<int>(choice.plans.size()), launches_of).race());
    }
    const int algorithm = op.algorithm == kAutotuned ? *choice.fastest : std::max(op.algorithm, 0);
    return library_.launch(op, choice.plans.at(algorithm), lane != nullptr ? *lane : lane_);
  }

  [[nodiscard]] GemmOffer offer(const Gemm& op) const {
    GemmOffer offer = library_.offer(op, {}, kMostAlgorithms).summary;
    offer.obstacle = library_.obstacle(op);
    return offer;
  }

 private:
  static constexpr int kMostAlgorithms = 16;

  struct Choice {
    std::vector<std::shared_ptr<const CublasLt::Plan>> plans;
    std::optional<int> fastest;
  };

  /// With at least one plan.
  Choice& choice_for(const Gemm& op, const Batch& batch, int most) {
    Choice& choice = choices_[{CublasLt::key_of(op, batch), most}];
    if (!choice.plans.empty()) return choice;
    if (const std::string obstacle = library_.obstacle(op); !obstacle.empty()) throw Unsupported(obstacle);
    CublasLt::Offer offer = library_.offer(op, batch, most);
    choice.plans = std::move(offer.plans);
    if (!choice.plans.empty()) return choice;
    if (offer.is_mistake) throw DeviceError("cuBLASLt, listing algorithms: " + offer.summary.status_name);
    throw Unsupported(fmt::format("cuBLASLt has no {} algorithm for {}x{}x{}", op.left.recipe.name, op.left.rows,
                                  op.right.rows, op.left.cols));
  }

  Gpu& gpu_;
  CublasLt library_;
  Lane lane_;
  std::map<std::pair<CublasLt::Key, int>, Choice> choices_;  // also by the most plans
};

GemmPlanner& Gpu::gemm() {
  if (!gemm_) gemm_ = std::make_shared<GemmPlanner>(*this);
  return *gemm_;
}

namespace {

constexpr size_t kLanes = 4;

int64_t products_of(const Gemm& op) { return int64_t{op.left.rows} * op.right.rows * op.left.cols; }

std::shared_ptr<CUevent_st> make_signal() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

void make_wait(cudaStream_t waiting, cudaStream_t awaited, cudaEvent_t signal) {
  check(cudaEventRecord(signal, awaited), "recording an event");
  check(cudaStreamWaitEvent(waiting, signal), "joining streams");
}

/// While one GEMM's last tiles leave multiprocessors idle, another's first ones take them.
Launch on_streams(Gpu& gpu, std::vector<Gemm> groups) {
  std::ranges::stable_sort(groups, std::greater(), products_of);
  std::vector<Lane> lanes;
  while (lanes.size() < std::min(kLanes, groups.size())) {
    cudaStream_t raw = nullptr;
    check(cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking), "creating a stream");
    lanes.emplace_back([stream = std::shared_ptr<CUstream_st>(raw, cudaStreamDestroy)] { return stream.get(); });
  }
  std::vector<int64_t> loads(lanes.size());
  std::vector<Launch> launches;
  for (const Gemm& group : groups) {
    const auto least = std::ranges::min_element(loads);
    *least += products_of(group);
    launches.push_back(gpu.gemm().prepare(group, {}, &lanes[least - loads.begin()]));
  }
  return [&gpu, lanes, launches, signal = make_signal()] {
    for (const Lane& lane : lanes) make_wait(lane.stream(), gpu.stream(), signal.get());
    for (const Launch& launch : launches) launch();
    for (const Lane& lane : lanes) make_wait(gpu.stream(), lane.stream(), signal.get());
  };
}

Batch batch_of(const std::vector<Gemm>& groups) {
  const Gemm& first = groups.front();
  if (groups.size() < 2 || first.left.padded_scale_bytes() > 0 || first.out == nullptr || first.addend != nullptr) {
    throw Unsupported("a batch takes several plain GEMMs with one scale for each operand");
  }
  const auto elements_between = [](const ScaledTensor& from, const ScaledTensor& to) {
    return (static_cast<char*>(to.codes) - static_cast<char*>(from.codes)) * 8 / element_bits(from.recipe.element);
  };
  const auto up_to = [&](const Gemm& group, int count) {
    return Batch{count, elements_between(first.left, group.left), elements_between(first.right, group.right),
                 group.out - first.out};
  };
  const Batch batch = up_to(groups[1], static_cast<int>(groups.size()));
  for (int i = 1; i < batch.count; ++i) {
    const Batch expected{batch.count, i * batch.left_stride, i * batch.right_stride, i * batch.out_stride};
    if (CublasLt::key_of(groups[i], up_to(groups[i], batch.count)) != CublasLt::key_of(first, expected) ||
        groups[i].left.tensor_scale != first.left.tensor_scale ||
        groups[i].right.tensor_scale != first.right.tensor_scale) {
      throw Unsupported("a batch takes GEMMs of one shape, evenly spaced");
    }
  }
  return batch;
}

}  // namespace

Launch prepare(Gpu& gpu, const Gemm& op) { return gpu.gemm().prepare(op); }

GemmOffer prepare(Gpu& gpu, const GemmQuery& query) { return gpu.gemm().offer(query.matmul); }

Launch prepare(Gpu& gpu, const GroupedGemm& op) {
  if (op.schedule == Schedule::kStreams) return on_streams(gpu, op.groups);
  if (op.schedule == Schedule::kExperts) return prepare_as_experts(gpu, op.groups);
  if (op.schedule == Schedule::kBatched) return gpu.gemm().prepare(op.groups.front(), batch_of(op.groups));
  std::vector<Launch> launches = each_of(op.groups, [&](const Gemm& group) { return prepare(gpu, group); });
  return in_sequence(std::move(launches));
}

}  // namespace rankbench::cuda
