// f32 GEMM on a CPU, by each of the libraries that are linked.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kernels/backend_types.hpp"
#include "kernels/launch.hpp"

namespace rankbench::cpu {

/// out[m][n] = sum over k of input[m][k] * weights[n][k]
struct F32Gemm {
  int m = 0;
  int n = 0;
  int k = 0;
  const float* input = nullptr;
  const float* weights = nullptr;
  float* out = nullptr;
};

std::vector<std::string> linked_providers();

/// Throws UsageError, listing those that are linked, unless this one is.
void require_provider(const std::string& name);

/// For a device's details: the list, and the version of each library.
std::map<std::string, std::string> describe_providers();

/// Each thread takes one rectangle of the output, whichever the provider.
Launch prepare(const Cores& cores, const F32Gemm& op, const std::string& provider);

}  // namespace rankbench::cpu
