#pragma once

#include <cstdint>

namespace rankbench::cpu {

struct Range {
  int64_t begin;
  int64_t end;
  int part;
};

/// Splits [0, count) evenly and runs `body(Range)` on one thread a part. The body must not throw.
template <class Body>
void in_parallel(int threads, int64_t count, const Body& body) {
  if (threads == 1) {
    body(Range{0, count, 0});
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int part = 0; part < threads; ++part) body(Range{count * part / threads, count * (part + 1) / threads, part});
}

}  // namespace rankbench::cpu
