#include "collectives/trial.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/random.hpp"
#include "core/statistics.hpp"
#include "kernels/array.hpp"

namespace rankbench {
namespace {

constexpr int kRounds = 3;  // so that a place in an inbox is used again
constexpr int kCallsASample = 100;
constexpr int kSamples = 7;

/// Whole numbers under 32, eight of which BF16 adds exactly in any order. As f32, each takes two places.
std::vector<Bf16Bits> exact_terms(uint64_t key, int64_t count, Format format) {
  std::vector<Bf16Bits> terms(count);
  for (int64_t i = 0; i < count; ++i) {
    if (format == kBf16 || i % 2 == 1) terms[i] = float_to_bf16(static_cast<float>(random_bits(key, i) % 63) - 31);
  }
  return terms;
}

}  // namespace

std::optional<std::string> first_difference(const Group& group, Device& device, Communicator& tried,
                                            Communicator& trusted, const Traffic& traffic) {
  std::optional<std::string> difference;
  uint64_t key = random_bits(0, group.rank());
  using Call = std::function<Launch(Communicator&, void* buffer)>;
  const auto compare = [&](const char* what, int64_t bytes, Format format, const Call& call) {
    const std::vector<Bf16Bits> terms = exact_terms(++key, bytes / 2, format);
    const Array<Bf16Bits> expected(device, terms);
    const Array<Bf16Bits> actual(device, terms);
    call(trusted, expected.data())();
    const std::vector<Bf16Bits> right = expected.download();
    const Launch launch = call(tried, actual.data());
    group.barrier();
    launch();
    const auto wrong = std::ranges::mismatch(right, actual.download()).in1;
    if (difference || wrong == right.end()) return;
    difference = fmt::format("byte {} of {} of {} bytes differs", 2 * (wrong - right.begin()), what, bytes);
  };
  for (const auto& [size, count] : traffic) {
    const int64_t bytes = size;
    for (int round = 0; round < kRounds; ++round) {
      const Format format = round == 1 ? kF32 : kBf16;
      compare("a sum", bytes, format, [&](Communicator& communicator, void* buffer) {
        return communicator.all_reduce(buffer, buffer, bytes / format.row_bytes(1), format);
      });
    }
    const int64_t each = round_up<int64_t>(bytes / group.size(), 8);
    compare("a gather", each * group.size(), kBf16,
            [&](Communicator& communicator, void* buffer) { return communicator.all_gather(buffer, each); });
  }
  return difference;
}

double seconds_alone(Device& device, Communicator& communicator, const Traffic& traffic, int calls_a_graph) {
  const int graphs = ceil_div(kCallsASample, calls_a_graph);
  double seconds = 0;
  for (const auto& [bytes, count] : traffic) {
    const Array<Bf16Bits> terms(device, exact_terms(1, bytes / 2, kBf16));
    const Array<Bf16Bits> sums(device, terms.size());
    const Launch call = communicator.all_reduce(terms.data(), sums.data(), terms.size(), kBf16);
    call();  // a library connects at first use, which it should not do inside a recording
    const Launch graph = device.record(std::vector(calls_a_graph, call));
    seconds +=
        count * median(device.time(kSamples, {}, in_sequence(std::vector(graphs, graph)))) / graphs / calls_a_graph;
  }
  return seconds;
}

}  // namespace rankbench
