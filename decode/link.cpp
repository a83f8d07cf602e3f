#include "decode/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "decode/decoder.hpp"

namespace rankbench {

const std::vector<LinkProfile>& link_profiles() {
  // nccl-tests figures for NCCL 2.29.2, as published in NVIDIA's ai-dynamo/aiconfigurator (Apache-2.0).
  static const std::vector<LinkProfile> kProfiles{
      {"nvlink-h100",
       "NCCL 2.29.2 over NVLink on H100 SXM, as published in NVIDIA's aiconfigurator",
       {{2, {6.18, 5.85, 6.32, 6.46, 6.77, 7.27, 7.08, 7.29}},
        {4, {9.46, 9.31, 9.52, 9.77, 10.04, 12.46, 11.15, 11.27}},
        {8, {15.59, 15.6, 15.68, 16.02, 15.96, 18.98, 18.44, 18.68}}}},
      {"nvlink-h200",
       "NCCL 2.29.2 over NVLink on H200 SXM, as published in NVIDIA's aiconfigurator",
       {{2, {6.05, 6.01, 6.31, 6.69, 6.71, 7.27, 7.28, 7.43}},
        {4, {9.49, 11.45, 9.59, 9.44, 10.06, 10.87, 11.34, 11.19}},
        {8, {16.01, 16.76, 15.98, 16.04, 16.67, 18.3, 18.38, 19.89}}}}};
  return kProfiles;
}

const LinkProfile& find_link(std::string_view name) {
  std::vector<std::string> names;
  for (const LinkProfile& profile : link_profiles()) {
    if (profile.name == lower_case(name)) return profile;
    names.push_back(profile.name);
  }
  throw UsageError(fmt::format("unknown link '{}'; the links are {}, and auto and none", name, join(names, ", ")));
}

const LinkProfile* link_of_gpu(std::string_view gpu_name) {
  // Whole names, since the PCIe, NVL and Grace variants have other links or none.
  if (gpu_name == "NVIDIA H100 80GB HBM3") return &find_link("nvlink-h100");
  if (gpu_name == "NVIDIA H200") return &find_link("nvlink-h200");
  return nullptr;
}

std::optional<double> LinkProfile::all_reduce_seconds(int gpus, int64_t bytes) const {
  const auto row = microseconds.find(gpus);
  if (row == microseconds.end()) return std::nullopt;
  const std::vector<double>& times = row->second;
  double size = kSmallestBytes;
  const double wanted = std::max(size, static_cast<double>(bytes));
  for (size_t i = 0; i + 1 < times.size(); ++i, size *= 2) {
    if (wanted <= 2 * size) return 1e-6 * std::lerp(times[i], times[i + 1], wanted / size - 1);
  }
  return std::nullopt;
}

std::optional<double> LinkProfile::seconds_per_token(const Model& model, int gpus) const {
  const std::optional<double> stream = all_reduce_seconds(gpus, kBf16.row_bytes(model.hidden));
  const std::optional<double> candidates = all_reduce_seconds(gpus, int64_t{8} * gpus * kCandidatesPerShard);
  if (!stream || !candidates) return std::nullopt;
  return all_reduces_per_token(model) * *stream + *candidates;
}

}  // namespace rankbench
