// The libFuzzer target for nccl-tests logs; scripts/fuzz builds and runs it.
#include <cstdio>
#include <cstdlib>

#include "results/nccl_tests/importer.hpp"
#include "tests/results/fuzz/import_promises.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace rankbench;
  Importer importer;
  try {
    if (!importer.add("all_reduce.log", {data, size})) return 0;
  } catch (const UsageError&) {
    return 0;
  }
  const std::string fault = broken_promise(importer.run());
  if (fault.empty()) return 0;
  std::fprintf(stderr, "%s\n", fault.c_str());
  std::abort();
}
