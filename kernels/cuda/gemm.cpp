#include "kernels/cuda/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/statistics.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kMostCandidates = 16;
constexpr int kTuningRounds = 7;

Matmul as_matmul(const Gemm& op) {
  const Recipe recipe = op.format == kFp8 ? kPlainFp8 : kPlainBf16;
  const auto operand = [&](int rows, const void* codes, const float* scale) {
    return ScaledTensor{recipe, rows, op.k, const_cast<void*>(codes), nullptr, const_cast<float*>(scale)};
  };
  return {operand(op.m, op.input, op.input_scale), operand(op.n, op.weights, op.weight_scale), op.out, op.wide_out};
}

/// At least one.
auto plans_for(const CublasLt& library, const Matmul& op, const Batch& batch, int most) {
  if (const std::string obstacle = library.obstacle(op); !obstacle.empty()) throw Unsupported(obstacle);
  CublasLt::Offer offer = library.offer(op, batch, most);
  if (!offer.plans.empty()) return std::move(offer.plans);
  if (offer.is_mistake) throw DeviceError("cuBLASLt, listing algorithms: " + offer.summary.status_name);
  throw Unsupported(fmt::format("cuBLASLt has no {} algorithm for {}x{}x{}", op.left.recipe.name, op.left.rows,
                                op.right.rows, op.left.cols));
}

}  // namespace

GemmPlanner::GemmPlanner(Gpu& gpu) : gpu_(gpu) {}

const CublasLt& GemmPlanner::library() {
  if (!lane_) lane_.emplace([&gpu = gpu_] { return gpu.stream(); });
  if (!library_) library_.emplace(gpu_.limits().compute_capability);
  return *library_;
}

Launch GemmPlanner::prepare(const Gemm& op) {
  const Matmul matmul = as_matmul(op);
  const Plan plan = fastest_plan(matmul, {}, op.tuning_weights);
  return library_->launch(matmul, plan, *lane_);
}

Launch GemmPlanner::prepare_untuned(const Gemm& op) {
  const Matmul matmul = as_matmul(op);
  const Plan plan = choice_for(matmul, {}, 1).candidates.front();
  return library_->launch(matmul, plan, *lane_);
}

Launch GemmPlanner::prepare_untuned_on(const Gemm& op, int index, Stream stream) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  const CublasLt library(properties.major * 10 + properties.minor);
  const Matmul matmul = as_matmul(op);
  return library.launch(matmul, plans_for(library, matmul, {}, 1).front(), Lane(std::move(stream)));
}

Launch GemmPlanner::prepare(const Matmul& op, const Batch& batch, const Lane* lane) {
  const Plan plan = op.candidate == kFastestCandidate
                        ? fastest_plan(op, batch, {})
                        : choice_for(op, batch, kMostCandidates).candidates.at(op.candidate);
  return library_->launch(op, plan, lane != nullptr ? *lane : *lane_);
}

MatmulOffer GemmPlanner::offer(const Matmul& op) {
  MatmulOffer offer = library().offer(op, {}, kMostCandidates).summary;
  offer.obstacle = library_->obstacle(op);
  return offer;
}

GemmPlanner::Choice& GemmPlanner::choice_for(const Matmul& op, const Batch& batch, int most_candidates) {
  Choice& choice = choices_[{CublasLt::key_of(op, batch), most_candidates}];
  if (choice.candidates.empty()) choice.candidates = plans_for(library(), op, batch, most_candidates);
  return choice;
}

GemmPlanner::Plan GemmPlanner::fastest_plan(const Matmul& op, const Batch& batch,
                                            const std::vector<const void*>& tuning_weights) {
  Choice& choice = choice_for(op, batch, kMostCandidates);
  if (choice.fastest) return choice.fastest;

  struct Candidate {
    Plan plan;
    Launch graph;
    std::vector<double> seconds;
  };
  std::vector<Candidate> candidates;
  for (const Plan& offered : choice.candidates) {
    std::vector<Launch> launches;
    Matmul rotated = op;
    for (const void* weights : tuning_weights.empty() ? std::vector<const void*>{op.right.codes} : tuning_weights) {
      rotated.right.codes = const_cast<void*>(weights);
      launches.push_back(library_->launch(rotated, offered, *lane_));
    }
    launches.front()();  // loads the kernel, which cannot happen while a graph is recorded
    candidates.push_back({offered, gpu_.record(launches), {}});
  }
  // In turns, so that a clock that falls under load slows every candidate alike.
  for (int round = 0; round < kTuningRounds; ++round) {
    for (Candidate& candidate : candidates) candidate.seconds.push_back(gpu_.time(2, {}, candidate.graph).back());
  }
  const auto faster = [](const Candidate& a, const Candidate& b) { return median(a.seconds) < median(b.seconds); };
  return choice.fastest = std::min_element(candidates.begin(), candidates.end(), faster)->plan;
}

}  // namespace rankbench::cuda
