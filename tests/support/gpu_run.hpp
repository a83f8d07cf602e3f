#pragma once

#include "results/schema/run.hpp"

namespace rankbench {

/// A run on one GPU that reached its end.
inline Run gpu_run_of(const std::vector<Record>& records) {
  return {.info = {.complete = true}, .ranks = {{.host = "n0", .device = {.kind = "cuda"}}}, .results = records};
}

}  // namespace rankbench
