#include "decode/serving/ledger.hpp"

#include <algorithm>

namespace rankbench {

double Served::gap_at(double share) const {
  double wanted = 0;
  for (const auto& [gap, count] : gaps) wanted += share * static_cast<double>(count);
  for (const auto& [gap, count] : gaps) {
    wanted -= static_cast<double>(count);
    if (wanted <= 0) return gap;
  }
  return 0;
}

double Served::mean_gap() const {
  double sum = 0;
  double counted = 0;
  for (const auto& [gap, count] : gaps) {
    sum += gap * static_cast<double>(count);
    counted += static_cast<double>(count);
  }
  return sum / std::max(counted, 1.0);
}

void Ledger::add(const ServingPass& pass, double seconds) {
  if (is_complete()) return;
  served_.seconds += seconds;
  for (const auto* turns : {&pass.steps, &pass.prompts}) {
    for (const Turn& turn : *turns) {
      if (turn.gives_token) add_token(turn);
    }
  }
}

void Ledger::add_token(const Turn& turn) {
  const double now = served_.seconds;
  Slot& slot = slots_[turn.slot];
  ++served_.output_tokens;
  if (slot.last_token) ++served_.gaps[now - *slot.last_token];
  slot.last_token = now;
  if (slot.tokens++ == 0) {
    slot.first_token = now;
    if (slot.arrival) served_.ttfts.push_back(now - *slot.arrival);
  }
  if (!turn.is_last) return;
  ++served_.ended_requests;
  if (slot.arrival) served_.lifetimes.push_back(now - *slot.arrival);
  if (slot.arrival && slot.tokens > 1) served_.tpots.push_back((now - slot.first_token) / (slot.tokens - 1));
  slot = {};
  if (is_closed()) return;
  slot.arrival = now;
  ++followed_;
}

}  // namespace rankbench
