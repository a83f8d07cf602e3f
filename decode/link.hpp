// All-reduce times for GPUs that are not there.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "decode/model.hpp"

namespace rankbench {

struct LinkProfile {
  static constexpr int kSmallestBytes = 512;

  std::string name;
  std::string source;
  std::map<int, std::vector<double>> microseconds;  // by GPUs; for kSmallestBytes, twice that, and so on

  /// Interpolated between the published sizes; empty beyond them.
  [[nodiscard]] std::optional<double> all_reduce_seconds(int gpus, int64_t bytes) const;

  /// All collectives of one step. The argmax's all-gather is priced as an all-reduce of its size.
  [[nodiscard]] std::optional<double> seconds_per_token(const Model& model, int gpus) const;
};

const std::vector<LinkProfile>& link_profiles();

/// Throws UsageError, listing the profiles, if there is none of that name.
const LinkProfile& find_link(std::string_view name);

/// Null if we do not know how GPUs of this name are connected.
const LinkProfile* link_of_gpu(std::string_view gpu_name);

}  // namespace rankbench
