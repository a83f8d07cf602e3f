// Operations that make, move or stream through memory. Each thread takes one contiguous part.
#include <algorithm>
#include <chrono>
#include <cstring>

#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/formats/quantise.hpp"

namespace rankbench::cpu {

Launch prepare(Cores cores, const Synthesize& op) {
  return op.format.visit([&]<class F>(F) -> Launch {
    return [cores, op] {
      in_parallel(cores.threads, op.rows, [&](Range rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          auto* blocks = static_cast<typename F::Block*>(op.blocks) + row * (op.cols / F::kBlockCols);
          const bool scaled = op.row_scales != nullptr;
          const float scale = synthesize_row<F>(op.source, op.first_window_row + row, op.cols, scaled, blocks);
          if (scaled) op.row_scales[row] = scale;
        }
      });
    };
  });
}

Launch prepare(Cores cores, const Pack& op) {
  const int64_t row_bytes = op.matrix.format.row_bytes(op.matrix.cols);
  void* first_row = static_cast<uint8_t*>(op.matrix.packed) + op.first_row * row_bytes;
  return prepare(cores, Transfer{op.blocks, first_row, op.rows * row_bytes});
}

Launch prepare(Cores cores, const Quantise& op) {
  return [cores, op] {
    const WeightPart& part = op.part;
    const int64_t row_bytes = op.into.format.row_bytes(op.into.cols);
    in_parallel(cores.threads, part.rows, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t place = part.first_row + row * part.row_step;
        const float scale =
            quantise_row(op.into.format, part, row, static_cast<uint8_t*>(op.into.data) + place * row_bytes);
        if (op.into.row_scales != nullptr) op.into.row_scales[place] = scale;
      }
    });
  };
}

Launch prepare(Cores cores, const ReadWords& op) {
  return [cores, op] {
    std::fill_n(op.checksums, kChecksumParts, 0);
    in_parallel(std::min(cores.threads, kChecksumParts), op.count, [&](Range words) {
      op.checksums[words.part] = cores.kernels->sum_words(op.words + words.begin, words.end - words.begin);
    });
  };
}

Launch prepare(Cores cores, const CopyWords& op) { return prepare(cores, Transfer{op.from, op.to, op.count * 4}); }

Launch prepare(Cores cores, const Triad& op) {
  return [cores, op] {
    in_parallel(cores.threads, op.count / 4, [&](Range quads) {
      const int64_t first = quads.begin * 4;
      const float* b = op.b != nullptr ? op.b + first : nullptr;
      cores.kernels->triad(b, op.c + first, op.factor, op.out + first, quads.end * 4 - first);
    });
  };
}

Launch prepare(Cores cores, const Transfer& op) {
  return [cores, op] {
    in_parallel(cores.threads, op.bytes, [&](Range bytes) {
      std::memcpy(static_cast<uint8_t*>(op.to) + bytes.begin, static_cast<const uint8_t*>(op.from) + bytes.begin,
                  bytes.end - bytes.begin);
    });
  };
}

Launch prepare(Cores /*cores*/, const Delay& op) {
  return [op] {
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(op.seconds);
    while (std::chrono::steady_clock::now() < end) {
    }
  };
}

}  // namespace rankbench::cpu
