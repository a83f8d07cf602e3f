// What ranks put into a collective, and what must come out, as rows of a Pattern. Terms are chosen so that no order
// of combining them rounds: every bit of a result is known, for any type and any number of ranks.
#pragma once

#include <vector>

#include "core/collective.hpp"

namespace rankbench {

class Payload {
 public:
  Payload(const CollectiveCase& item, int ranks, uint64_t seed);

  /// Whether that buffer has a share for each rank, and so a row for each.
  [[nodiscard]] bool divides_input() const;
  [[nodiscard]] bool divides_output() const;

  [[nodiscard]] bool has_output(int rank) const;

  [[nodiscard]] std::vector<uint64_t> input(int rank) const;
  [[nodiscard]] std::vector<uint64_t> output(int rank) const;

  /// Of a rank's terms in a scaled sum.
  static int factor(int rank) { return 1 + rank % 2; }

 private:
  /// The random bits for one rank's term of one element, and the rank's place in an order that differs by element.
  struct Draw {
    uint64_t own;
    uint64_t common;
    int place;
  };

  [[nodiscard]] Draw draw(int rank, int share, int index) const;
  [[nodiscard]] double float_term(const Draw& draw) const;
  [[nodiscard]] uint64_t integer_term(const Draw& draw) const;
  [[nodiscard]] uint64_t element(int rank, int share, int index) const;
  [[nodiscard]] uint64_t reduced_floats(int share, int index) const;
  [[nodiscard]] uint64_t reduced_integers(int share, int index) const;
  [[nodiscard]] uint64_t result(int rank, int row, int index) const;

  Collective collective_;
  ElementType type_;
  Reduction op_;
  int root_;
  int ranks_;
  uint64_t key_;
};

}  // namespace rankbench
