// The CPU's version of each operation. Its launches do their work before they return.
#pragma once

#include "kernels/cpu/row_kernels.hpp"
#include "kernels/launch.hpp"
#include "kernels/operations.hpp"

namespace rankbench::cpu {

struct Cores {
  int threads;
  const RowKernels* kernels;
};

// memory.cpp
Launch prepare(Cores cores, const Synthesize& op);
Launch prepare(Cores cores, const Pack& op);
Launch prepare(Cores cores, const Quantise& op);
Launch prepare(Cores cores, const ReadWords& op);
Launch prepare(Cores cores, const CopyWords& op);
Launch prepare(Cores cores, const Triad& op);
Launch prepare(Cores cores, const Transfer& op);
Launch prepare(Cores cores, const Delay& op);

// evict.cpp
Launch prepare(Cores cores, const Evict& op);

// matvec.cpp
Launch prepare(Cores cores, const Matvec& op);
Launch prepare(Cores cores, const GatedMlp& op);

// gemm.cpp
Launch prepare(Cores cores, const Gemm& op);

// projections.cpp
Launch prepare(Cores cores, const Project& op);
Launch prepare(Cores cores, const FeedForward& op);

// attention.cpp
Launch prepare(Cores cores, const Attention& op);

// selection.cpp
Launch prepare(Cores cores, const TopK& op);
Launch prepare(Cores cores, const Embed& op);
Launch prepare(Cores cores, const ProposeTokens& op);
Launch prepare(Cores cores, const AdvanceTokens& op);

}  // namespace rankbench::cpu
