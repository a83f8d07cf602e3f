// Stands for the CUDA side in a build without a toolkit, where no Device is a GPU.
#include "core/errors.hpp"
#include "kernels/health/on_gpu.hpp"

namespace rankbench::health::on_gpu {
namespace {

[[noreturn]] void refuse() { throw Unsupported("this rankbench was built without the CUDA toolkit"); }

}  // namespace

void write_pattern(void* /*stream*/, MemoryRange /*range*/, Pattern /*pattern*/) { refuse(); }
void compare_pattern(void* /*stream*/, MemoryRange /*range*/, Pattern /*pattern*/, Mismatches* /*found*/) { refuse(); }
void add_digest(void* /*stream*/, MemoryRange /*range*/, uint64_t* /*sum*/) { refuse(); }
Launch prepare_repeatable(Device& /*device*/, const Gemm& /*op*/) { refuse(); }

}  // namespace rankbench::health::on_gpu
