// The protocol of the peer all-reduce, for GPUs and CPUs alike. C++17.
//
// A message is cut into cells, and one thread takes a cell from start to end. It stores its term in every other rank's
// inbox, and polls its own until theirs are there. Arrival is read from the data, so there is no barrier and no fence:
// a word that is not kEmpty has arrived, and is emptied again once read.
//
// Each cell has two places in an inbox, and a phase that says which is next. All ranks make the same calls in the same
// order, so their phases agree cell by cell, whatever the calls' sizes. No rank can be two turns ahead of another, and
// so none writes to a place that has yet to be emptied.
#pragma once

#include <chrono>
#include <thread>

#include "core/portable.hpp"

namespace rankbench::push {

constexpr int kMostRanks = 8;
constexpr int kPhases = 2;

/// The phase of a cell whose wait was given up. It is sent no more: its rank would get ahead, and others would take one
/// call's data for another's.
constexpr uint32_t kAbandoned = kPhases;

/// A NaN in f32, and two in BF16. So is kEmpty - 1, which is sent in its place.
constexpr uint32_t kEmpty = 0xFFFFFFFF;

/// In host memory, so that other threads can use it while a kernel waits.
struct Control {
  uint32_t patience_milliseconds;
  uint32_t is_called_off;
  uint32_t missing;  // 1 + the rank that a wait was given up on
};

/// One rank's end of a connection, for cells of one width.
struct Channel {
  int rank = 0;
  int ranks = 0;
  int words = 0;                        // of one sender in one phase
  uint32_t sent_bits = ~0U;             // a loop-back sends zeros, as the terms of shards that are not there
  uint32_t* inbox = nullptr;            // [sender][phase][word]
  uint32_t* outboxes[kMostRanks] = {};  // by receiver: this rank's [phase][word] in its inbox
  uint32_t* phases = nullptr;           // by cell
  uint32_t* has_given_up = nullptr;     // on any cell, so that the others need not wait as long
  Control* control = nullptr;
};

template <int Words>
struct alignas(4 * Words) Cell {
  uint32_t words[Words];
};

/// Past every cache that another rank's stores do not reach. Only each word is atomic.
template <int Words>
RB_HOST_DEVICE Cell<Words> load(const uint32_t* from) {
  Cell<Words> cell{};
#ifdef __CUDA_ARCH__
  if constexpr (Words == 1) {
    asm volatile("ld.relaxed.sys.global.b32 %0, [%1];" : "=r"(cell.words[0]) : "l"(from) : "memory");
  } else {
    asm volatile("ld.relaxed.sys.global.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(cell.words[0]), "=r"(cell.words[1]), "=r"(cell.words[2]), "=r"(cell.words[3])
                 : "l"(from)
                 : "memory");
  }
#else
  for (int i = 0; i < Words; ++i) cell.words[i] = __atomic_load_n(from + i, __ATOMIC_ACQUIRE);
#endif
  return cell;
}

template <int Words>
RB_HOST_DEVICE void store(uint32_t* to, const Cell<Words>& cell) {  // NOLINT(readability-non-const-parameter)
#ifdef __CUDA_ARCH__
  if constexpr (Words == 1) {
    asm volatile("st.relaxed.sys.global.b32 [%0], %1;" ::"l"(to), "r"(cell.words[0]) : "memory");
  } else {
    asm volatile("st.relaxed.sys.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(cell.words[0]), "r"(cell.words[1]),
                 "r"(cell.words[2]), "r"(cell.words[3])
                 : "memory");
  }
#else
  for (int i = 0; i < Words; ++i) __atomic_store_n(to + i, cell.words[i], __ATOMIC_RELEASE);
#endif
}

RB_HOST_DEVICE uint32_t load_word(const uint32_t* from) { return load<1>(from).words[0]; }
RB_HOST_DEVICE void store_word(uint32_t* to, uint32_t word) { store<1>(to, {{word}}); }

/// Bounds one wait. It looks at the clock and the host only now and then, and never in a wait of the usual length.
class Deadline {
 public:
  RB_HOST_DEVICE bool has_passed(const Channel& channel) {
#ifndef __CUDA_ARCH__
    std::this_thread::yield();
#endif
    if (++polls_ % kPollsALook != 0) return false;
    if (polls_ == kPollsALook) start_ = nanoseconds();
    return load_word(channel.has_given_up) != 0 || load_word(&channel.control->is_called_off) != 0 ||
           nanoseconds() - start_ > int64_t{1'000'000} * load_word(&channel.control->patience_milliseconds);
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr int kPollsALook = 2048;  // about a millisecond
#else
  static constexpr int kPollsALook = 1;
#endif

  RB_HOST_DEVICE static int64_t nanoseconds() {
#ifdef __CUDA_ARCH__
    int64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
  }

  int64_t polls_ = 0;
  int64_t start_ = 0;
};

/// One cell's turn. On a GPU it may be made only once earlier kernels have finished, since they change its phase.
template <int Words>
class Turn {
 public:
  using Terms = Cell<Words>[kMostRanks];

  RB_HOST_DEVICE Turn(const Channel& channel, int cell) : cell_(cell), phase_(load_word(channel.phases + cell)) {}

  RB_HOST_DEVICE void send(const Channel& channel, const Cell<Words>& own) const {
    if (phase_ == kAbandoned) return;
    Cell<Words> sent = sendable(own);
    RB_UNROLL
    for (uint32_t& word : sent.words) word &= channel.sent_bits;
    RB_UNROLL
    for (int rank = 0; rank < kMostRanks; ++rank) {
      if (rank == channel.ranks) break;
      if (rank != channel.rank) store(channel.outboxes[rank] + offset(channel), sent);
    }
  }

  /// Every rank's term, this one's among them. False if the wait was given up.
  RB_HOST_DEVICE bool receive(const Channel& channel, const Cell<Words>& own, Terms& terms) const {
    if (phase_ == kAbandoned) return false;
    Deadline deadline;
    for (int missing = poll(channel, own, terms); missing >= 0; missing = poll(channel, own, terms)) {
      if (!deadline.has_passed(channel)) continue;
      if (load_word(channel.has_given_up) == 0) store_word(&channel.control->missing, 1 + missing);
      store_word(channel.has_given_up, 1);
      channel.phases[cell_] = kAbandoned;
      return false;
    }
    Cell<Words> empty{};
    RB_UNROLL
    for (uint32_t& word : empty.words) word = kEmpty;
    RB_UNROLL
    for (int rank = 0; rank < kMostRanks; ++rank) {
      if (rank == channel.ranks) break;
      if (rank != channel.rank) store(place_of(channel, rank), empty);
    }
    channel.phases[cell_] = phase_ ^ 1U;
    return true;
  }

 private:
  RB_HOST_DEVICE static Cell<Words> sendable(Cell<Words> cell) {
    RB_UNROLL
    for (uint32_t& word : cell.words) word = word == kEmpty ? kEmpty - 1 : word;
    return cell;
  }

  [[nodiscard]] RB_HOST_DEVICE int offset(const Channel& channel) const {
    return static_cast<int>(phase_) * channel.words + cell_ * Words;
  }

  [[nodiscard]] RB_HOST_DEVICE uint32_t* place_of(const Channel& channel, int sender) const {
    return channel.inbox + (sender * kPhases * channel.words + offset(channel));
  }

  /// Returns a rank whose term has not wholly arrived, or -1. All the loads are in flight together.
  RB_HOST_DEVICE int poll(const Channel& channel, const Cell<Words>& own, Terms& terms) const {
    RB_UNROLL
    for (int rank = 0; rank < kMostRanks; ++rank) {
      terms[rank] = sendable(own);
      if (rank < channel.ranks && rank != channel.rank) terms[rank] = load<Words>(place_of(channel, rank));
    }
    RB_UNROLL
    for (int rank = 0; rank < kMostRanks; ++rank) {
      if (rank == channel.ranks) break;
      bool is_whole = true;
      RB_UNROLL
      for (const uint32_t word : terms[rank].words) is_whole &= word != kEmpty;
      if (!is_whole) return rank;
    }
    return -1;
  }

  int cell_;
  uint32_t phase_;
};

}  // namespace rankbench::push
