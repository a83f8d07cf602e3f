#include "decode/serving/scheduler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/random.hpp"

namespace rankbench {
namespace {

constexpr int kStrata = 32;
constexpr int kSettlingRequests = 4;  // for each slot

int reach_of(int mean) { return static_cast<int>(std::floor(mean * kLengthSpread)); }

}  // namespace

LengthsOf lengths_around(Lengths mean, uint64_t seed) {
  return [mean, key = named_key(seed, "lengths")](int64_t request) {
    const auto draw = [&](int middle, int64_t index) {
      return middle - reach_of(middle) + static_cast<int>(random_bits(key, index) % (2 * reach_of(middle) + 1));
    };
    return Lengths{draw(mean.input, 2 * request), draw(mean.output, 2 * request + 1)};
  };
}

Lengths longest_around(Lengths mean) {
  return {mean.input + reach_of(mean.input), mean.output + reach_of(mean.output)};
}

void sort_by_prefill(std::vector<Lengths>& rows) {
  int64_t inputs = 0;
  int64_t outputs = 0;
  for (const Lengths& row : rows) {
    inputs += row.input;
    outputs += row.output;
  }
  std::ranges::stable_sort(rows, {}, [&](const Lengths& row) { return row.input * outputs - row.output * inputs; });
}

LengthsOf lengths_among(const std::vector<Lengths>& rows, uint64_t seed) {
  return [&rows, key = named_key(seed, "lengths")](int64_t request) {
    std::array<int, kStrata> order{};
    std::iota(order.begin(), order.end(), 0);
    for (int i = 1; i < kStrata; ++i)
      std::swap(order.at(i), order.at(random_bits(~key, request / kStrata * kStrata + i) % (i + 1)));
    return rows[(order.at(request % kStrata) * rows.size() + random_bits(key, request) % rows.size()) / kStrata];
  };
}

int ServingPass::prompt_tokens() const {
  int tokens = 0;
  for (const Turn& prompt : prompts) tokens += prompt.tokens;
  return tokens;
}

Scheduler::Scheduler(LengthsOf lengths, int concurrency, int chunk)
    : lengths_(std::move(lengths)), prompt_room_(chunk - concurrency), slots_(concurrency) {
  for (int slot = 0; slot < concurrency; ++slot) admit(slot);
}

Scheduler Scheduler::in_steady_state(const LengthsOf& lengths, int concurrency, int chunk) {
  Scheduler scheduler(lengths, concurrency, chunk);
  scheduler.waiting_.clear();
  for (int64_t index = 0; Slot & slot : scheduler.slots_) {
    slot.lengths.output = std::max(slot.lengths.output, 2);
    slot.position = slot.lengths.input + static_cast<int>(index++ * (slot.lengths.output - 1) / concurrency);
  }
  // Long requests are in flight more often than they arrive, and prompts queue. Both settle by themselves.
  while (scheduler.arrivals_ < int64_t{1 + kSettlingRequests} * concurrency) scheduler.next();
  return scheduler;
}

void Scheduler::admit(int slot) {
  slots_[slot] = {arrivals_, lengths_(arrivals_)};
  ++arrivals_;
  waiting_.push_back(slot);
}

Turn Scheduler::take(int slot, int tokens) {
  Slot& own = slots_[slot];
  own.position += tokens;
  const int made = own.position - own.lengths.input + 1;
  return {own.request, slot, own.position - tokens, tokens, made > 0, made == own.lengths.output};
}

ServingPass Scheduler::next() {
  ServingPass pass;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    if (slots_[slot].position >= slots_[slot].lengths.input) pass.steps.push_back(take(slot, 1));
  }
  for (int room = prompt_room_; room > 0 && !waiting_.empty(); room -= pass.prompts.back().tokens) {
    const Slot& first = slots_[waiting_.front()];
    pass.prompts.push_back(take(waiting_.front(), std::min(room, first.lengths.input - first.position)));
    if (pass.prompts.back().gives_token) waiting_.pop_front();
  }
  for (const auto* turns : {&pass.steps, &pass.prompts}) {
    for (const Turn& turn : *turns) {
      if (turn.is_last) admit(turn.slot);
    }
  }
  return pass;
}

}  // namespace rankbench
