#include "suites/fabric/payload.hpp"

#include <algorithm>
#include <cmath>

#include "collectives/elements.hpp"
#include "core/random.hpp"
#include "kernels/peer/tiling.hpp"

namespace rankbench {
namespace {

using enum Collective;
using enum Reduction;

constexpr int kContenders = 8;  // for a maximum or minimum: with more, it would nearly always be the type's own

template <class Element>
std::vector<uint64_t> table_of(int rows, Element element) {
  std::vector<uint64_t> table;
  table.reserve(static_cast<size_t>(rows) * kPatternPeriod);
  for (int row = 0; row < rows; ++row) {
    for (int index = 0; index < kPatternPeriod; ++index) table.push_back(element(row, index));
  }
  return table;
}

uint64_t all_bits(const ElementType& type) { return ~uint64_t{0} >> (64 - 8 * type.bytes); }

/// With this bit flipped, integers of the type are in the order of their bits.
uint64_t sign_bit(const ElementType& type) { return type.is_signed() ? all_bits(type) / 2 + 1 : 0; }

}  // namespace

Payload::Payload(const CollectiveCase& item, int ranks, uint64_t seed)
    : collective_(item.collective),
      type_(find_element_type(item.type).value()),
      op_(find_reduction(item.op).value()),
      root_(item.root),
      ranks_(ranks),
      key_(named_key(seed, case_name(item))) {}

bool Payload::divides_input() const {
  return collective_ == kReduceScatter || collective_ == kScatter || collective_ == kAllToAll;
}

bool Payload::divides_output() const {
  return collective_ == kAllGather || collective_ == kGather || collective_ == kAllToAll;
}

bool Payload::has_output(int rank) const { return rank == root_ || (collective_ != kReduce && collective_ != kGather); }

Payload::Draw Payload::draw(int rank, int share, int index) const {
  const uint64_t common = random_bits(key_, int64_t{share} * kPatternPeriod + index);
  return {random_bits(common, rank), common, static_cast<int>(((common >> 32) + rank) % ranks_)};
}

/// Whole numbers. Where a narrow type has no room for a term from every rank, the later places give none.
double Payload::float_term(const Draw& draw) const {
  const int64_t exact = int64_t{1} << type_.digits;  // every whole number up to it
  const double sign = draw.own % 2 == 0 ? 1 : -1;
  const auto up_to = [&](int64_t most) { return sign * static_cast<double>(1 + draw.own / 2 % most); };
  if (op_ == kProduct) return draw.place == 0 ? up_to(exact) : sign * (draw.place < 4 ? 2 : 1);
  if (op_ == kMax || op_ == kMin) {
    return draw.place < kContenders ? up_to(exact) : static_cast<double>(op_ == kMax ? -exact : exact);
  }
  if (op_ == kAverage) {
    // One power of two, once or twice: nothing else stays exact when multiplied by 1 / ranks and added.
    const double power = std::ldexp((draw.common & 8U) != 0 ? -1 : 1, static_cast<int>(draw.common % 8));
    return draw.place <= static_cast<int>(draw.common >> 4 & 1U) ? power : 0;
  }
  const int64_t room = op_ == kScaledSum ? exact / 2 : exact;
  const int64_t terms = std::min<int64_t>(ranks_, room);
  return draw.place < terms ? up_to(room / terms) : 0;
}

uint64_t Payload::integer_term(const Draw& draw) const {
  const uint64_t bits = draw.own & all_bits(type_);
  if (op_ == kProduct) return bits | 1U;  // even factors would soon leave 0
  if ((op_ == kMax || op_ == kMin) && draw.place >= kContenders) {
    return (op_ == kMax ? 0 : all_bits(type_)) ^ sign_bit(type_);
  }
  if (op_ != kAverage) return bits;
  const uint64_t room = all_bits(type_) / 2;  // for the sum, which is divided last
  const uint64_t terms = std::min<uint64_t>(ranks_, room);
  return static_cast<uint64_t>(draw.place) < terms ? room / terms - draw.own % (room / terms) : 0;
}

uint64_t Payload::element(int rank, int share, int index) const {
  const Draw drawn = draw(rank, share, index);
  if (!is_reduction(collective_)) return drawn.own & all_bits(type_);
  return type_.is_float() ? element_bits(type_, float_term(drawn)) : integer_term(drawn);
}

uint64_t Payload::reduced_floats(int share, int index) const {
  const double weight = op_ == kAverage ? element_value(type_, element_bits(type_, 1.0 / ranks_)) : 1;
  double result = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    const double term = float_term(draw(rank, share, index)) * (op_ == kScaledSum ? factor(rank) : weight);
    if (rank == 0) {
      result = term;
    } else if (op_ == kMax || op_ == kMin) {
      result = op_ == kMax ? std::max(result, term) : std::min(result, term);
    } else {
      result = op_ == kProduct ? result * term : result + term;
    }
  }
  return element_bits(type_, result);
}

uint64_t Payload::reduced_integers(int share, int index) const {
  const uint64_t flip = sign_bit(type_);
  uint64_t result = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    const uint64_t term = integer_term(draw(rank, share, index)) * (op_ == kScaledSum ? factor(rank) : 1);
    if (rank == 0) {
      result = term;
    } else if (op_ == kMax || op_ == kMin) {
      result = ((term ^ flip) > (result ^ flip)) == (op_ == kMax) ? term : result;
    } else {
      result = op_ == kProduct ? result * term : result + term;
    }
  }
  return (op_ == kAverage ? result / ranks_ : result) & all_bits(type_);
}

uint64_t Payload::result(int rank, int row, int index) const {
  const int share = divides_input() ? rank : 0;
  if (is_reduction(collective_))
    return type_.is_float() ? reduced_floats(share, index) : reduced_integers(share, index);
  if (divides_output()) return element(row, share, index);
  return element(collective_ == kSendRecv ? (rank + ranks_ - 1) % ranks_ : root_, share, index);
}

std::vector<uint64_t> Payload::input(int rank) const {
  return table_of(divides_input() ? ranks_ : 1, [&](int share, int index) { return element(rank, share, index); });
}

std::vector<uint64_t> Payload::output(int rank) const {
  return table_of(divides_output() ? ranks_ : 1, [&](int row, int index) { return result(rank, row, index); });
}

}  // namespace rankbench
