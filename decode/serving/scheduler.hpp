// Which tokens each pass of a serving loop has. It depends on no clock and no token, so every rank comes to the same
// passes, and the host can plan ahead of the device.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

namespace rankbench {

struct Lengths {
  int input = 0;
  int output = 0;
};

/// By a request's number, which counts from 0 in the order of arrival.
using LengthsOf = std::function<Lengths(int64_t request)>;

constexpr double kLengthSpread = 0.2;

/// Each is uniform within kLengthSpread of its mean.
LengthsOf lengths_around(Lengths mean, uint64_t seed);
Lengths longest_around(Lengths mean);
/// By how much of their work is prefill.
void sort_by_prefill(std::vector<Lengths>& rows);
/// Of sorted `rows`, which must outlive the result. Each few dozen requests come from all along them, in a random
/// order, so that a short run has the mix of the whole.
LengthsOf lengths_among(const std::vector<Lengths>& rows, uint64_t seed);

/// One request's tokens in a pass: the one that it made last, or a stretch of its prompt.
struct Turn {
  int64_t request = 0;
  int slot = 0;
  int position = 0;
  int tokens = 1;
  bool gives_token = true;  // which only a prompt that goes on does not
  bool is_last = false;     // then the next request takes its slot

  bool operator==(const Turn&) const = default;
};

struct ServingPass {
  std::vector<Turn> steps;  // in the order of the slots
  std::vector<Turn> prompts;

  [[nodiscard]] int prompt_tokens() const;
};

/// Keeps a fixed number of requests in flight. A pass has a token's room for each, and gives the rest of its chunk to
/// prompts, in the order of arrival.
class Scheduler {
 public:
  /// The first requests all arrive at once. `chunk` must be above `concurrency`.
  Scheduler(LengthsOf lengths, int concurrency, int chunk);

  /// As it is after long use, when the requests' ages are evenly spread.
  static Scheduler in_steady_state(const LengthsOf& lengths, int concurrency, int chunk);

  ServingPass next();
  [[nodiscard]] bool has_waiting_prompts() const { return !waiting_.empty(); }
  [[nodiscard]] int64_t arrivals() const { return arrivals_; }

 private:
  struct Slot {
    int64_t request;
    Lengths lengths;
    int position = 0;  // its tokens in the cache
  };

  void admit(int slot);
  Turn take(int slot, int tokens);

  LengthsOf lengths_;
  int prompt_room_;
  std::vector<Slot> slots_;
  std::deque<int> waiting_;
  int64_t arrivals_ = 0;
};

}  // namespace rankbench
