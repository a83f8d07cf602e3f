#include "suites/soak_all_reduce.hpp"

#include "kernels/health/sweeps.hpp"

namespace rankbench {
namespace {

constexpr uint64_t kExactInF32 = 1 << 24;
constexpr uint64_t kMostWeight = 7;

uint64_t weight_of(int member) { return 1 + member % kMostWeight; }

}  // namespace

SoakAllReduce::SoakAllReduce(int64_t bytes, const Bench& bench, Team& team)
    : terms_(bench.device, bytes / int64_t{sizeof(float)}),
      sums_(bench.device, terms_.size()),
      tally_(bench.device, sums_.range()),
      all_reduce_(team.communicator().all_reduce(terms_.data(), sums_.data(), terms_.size(), kF32)) {
  // A member's term is base + weight * slope, so that a sum costs the host the same for any number of members.
  const uint64_t members = team.group().size();
  const uint64_t own_weight = weight_of(team.group().rank());
  uint64_t all_weights = 0;
  for (int member = 0; member < team.group().size(); ++member) all_weights += weight_of(member);
  const uint64_t most = kExactInF32 / (members + all_weights);
  const uint64_t key = named_key(bench.options.seed, "terms");
  std::vector<float> terms(terms_.size());
  std::vector<float> sums(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    const uint64_t bits = random_bits(key, i);
    const uint64_t base = 1 + ((bits >> 32) * most >> 32);
    const uint64_t slope = 1 + ((bits & UINT32_MAX) * most >> 32);
    terms[i] = static_cast<float>(base + own_weight * slope);
    sums[i] = static_cast<float>(members * base + all_weights * slope);
  }
  terms_.upload(terms);
  tally_.expect(health::digest_on_host({sums.data(), sums_.bytes()}));
}

void SoakAllReduce::launch() {
  all_reduce_();
  tally_.add();
}

}  // namespace rankbench
