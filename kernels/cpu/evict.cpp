// Flushing memory from every cache, line by line.
#include "kernels/cpu/prepare.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace rankbench::cpu {
namespace {

constexpr int kLineBytes = 64;

#ifdef __x86_64__

bool has_unordered_flush() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_CLFLUSHOPT) != 0;
}

__attribute__((target("clflushopt"))) void flush_line(char* line) {
  static const bool unordered = has_unordered_flush();  // many in flight, where CLFLUSH has one
  unordered ? _mm_clflushopt(line) : _mm_clflush(line);
}

void finish_flushes() { _mm_mfence(); }

#elif defined(__aarch64__)

void flush_line(char* line) { asm volatile("dc civac, %0" ::"r"(line) : "memory"); }
void finish_flushes() { asm volatile("dsb sy" ::: "memory"); }

#else
#error "rankbench builds for x86-64 and AArch64"
#endif

}  // namespace

Launch prepare(Cores /*cores*/, const Evict& op) {
  return [op] {
    for (const MemoryRange& range : op.ranges) {
      for (int64_t offset = 0; offset < range.bytes; offset += kLineBytes) {
        flush_line(static_cast<char*>(range.start) + offset);
      }
    }
    finish_flushes();
  };
}

}  // namespace rankbench::cpu
