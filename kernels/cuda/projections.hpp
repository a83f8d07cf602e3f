#pragma once

#include "kernels/cuda/gemm.hpp"

namespace rankbench::cuda {

Launch prepare(Gpu& gpu, GemmPlanner& gemm, const Project& op);
Launch prepare(Gpu& gpu, GemmPlanner& gemm, const FeedForward& op);

}  // namespace rankbench::cuda
