// The GPU's version of each operation but those that need cuBLASLt (gemm.hpp, projections.hpp). C++17.
#pragma once

#include "kernels/cuda/gpu.hpp"
#include "kernels/operations.hpp"

namespace rankbench::cuda {

// weights.cu
Launch prepare(Gpu& gpu, const Synthesize& op);
Launch prepare(Gpu& gpu, const Pack& op);

// bandwidth.cu
Launch prepare(Gpu& gpu, const ReadWords& op);
Launch prepare(Gpu& gpu, const CopyWords& op);
Launch prepare(Gpu& gpu, const Triad& op);
Launch prepare(Gpu& gpu, const Transfer& op);
Launch prepare(Gpu& gpu, const Evict& op);

// clock.cu
Launch prepare(Gpu& gpu, const Delay& op);
struct ClockReading {
  uint64_t nanoseconds;
  long long cycles;
  int is_taken;
};
constexpr int kClockedSms = 256;

/// Into zeroed memory, by SM. One that gets no block has no reading.
Launch prepare_clock_reading(Gpu& gpu, ClockReading* by_sm);

/// The architecture whose code the present GPU runs of ours, as in 90.
int architecture_of_kernels();

// matvec.cu
Launch prepare(Gpu& gpu, const Matvec& op);
Launch prepare(Gpu& gpu, const GatedMlp& op);

// matvec_tokens.cu
Launch prepare_several_tokens(Gpu& gpu, const Matvec& op);

// quantise.cu
Launch prepare(Gpu& gpu, const Quantise& op);

// attention.cu
Launch prepare(Gpu& gpu, const Attention& op);

// prompt_attention.cu
Launch prepare_prompt_attention(Gpu& gpu, const Attention& op);

// selection.cu
Launch prepare(Gpu& gpu, const TopK& op);
Launch prepare(Gpu& gpu, const Embed& op);
Launch prepare(Gpu& gpu, const ProposeTokens& op);
Launch prepare(Gpu& gpu, const AdvanceTokens& op);

}  // namespace rankbench::cuda
