// AddNormed in fp64, for one token.
#pragma once

#include "kernels/formats/reference.hpp"

namespace rankbench::reference {

/// `gains` has the last norm's, and then with two terms each one's.
inline std::vector<double> add_normed(std::vector<double> stream, const std::vector<std::vector<double>>& terms,
                                      const std::vector<std::vector<double>>& gains, double scalar, double epsilon) {
  std::vector<double> sum(stream.size());
  for (size_t which = 0; which < terms.size(); ++which) {
    const auto term = terms.size() > 1 ? rms_norm(terms[which], gains[1 + which], epsilon) : terms[which];
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += term[i];
  }
  sum = rms_norm(sum, gains[0], epsilon);
  for (size_t i = 0; i < sum.size(); ++i) stream[i] = (stream[i] + sum[i]) * scalar;
  return stream;
}

}  // namespace rankbench::reference
