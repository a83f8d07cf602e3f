// Groups of GEMMs without cuBLASLt's grouped call, which CUDA 13.0 lacks.
#include <algorithm>

#include "core/errors.hpp"
#include "kernels/cuda/gemm.hpp"

namespace rankbench::cuda {
namespace {

constexpr size_t kLanes = 4;

int64_t products_of(const Matmul& op) { return int64_t{op.left.rows} * op.right.rows * op.left.cols; }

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
Launch on_streams(Gpu& gpu, std::vector<Matmul> groups) {
  std::ranges::stable_sort(groups, std::greater(), products_of);
  std::vector<Lane> lanes;
  while (lanes.size() < std::min(kLanes, groups.size())) {
    cudaStream_t raw = nullptr;
    check(cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking), "creating a stream");
    lanes.emplace_back([stream = std::shared_ptr<CUstream_st>(raw, cudaStreamDestroy)] { return stream.get(); });
  }
  std::vector<int64_t> loads(lanes.size());
  std::vector<Launch> launches;
  for (const Matmul& group : groups) {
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

Batch batch_of(const std::vector<Matmul>& groups) {
  const Matmul& first = groups.front();
  if (groups.size() < 2 || first.left.padded_scale_bytes() > 0 || first.out == nullptr || first.addend != nullptr) {
    throw Unsupported("a batch takes several plain GEMMs with one scale for each operand");
  }
  const auto elements_between = [](const ScaledTensor& from, const ScaledTensor& to) {
    return (static_cast<char*>(to.codes) - static_cast<char*>(from.codes)) * 8 / element_bits(from.recipe.element);
  };
  const auto up_to = [&](const Matmul& group, int count) {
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

Launch prepare(Gpu& gpu, const Matmul& op) { return gpu.gemm().prepare(op); }

MatmulOffer prepare(Gpu& gpu, const MatmulQuery& query) { return gpu.gemm().offer(query.matmul); }

Launch prepare(Gpu& gpu, const GroupedMatmul& op) {
  if (op.schedule == Schedule::kStreams) return on_streams(gpu, op.groups);
  if (op.schedule == Schedule::kBatched) return gpu.gemm().prepare(op.groups.front(), batch_of(op.groups));
  std::vector<Launch> launches(op.groups.size());
  std::ranges::transform(op.groups, launches.begin(), [&](const Matmul& group) { return prepare(gpu, group); });
  return in_sequence(std::move(launches));
}

}  // namespace rankbench::cuda
