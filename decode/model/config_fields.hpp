// The kinds of value in a config.json. A key that is null counts as absent.
#pragma once

#include <optional>

#include "decode/model/model.hpp"
#include "results/json_fields.hpp"

namespace rankbench {

using json_fields::Json;

constexpr int kMostPositions = 1 << 30;

/// Throws UsageError if the key is absent and there is no `otherwise`.
inline int count_in(const Json& object, const char* key, int most, std::optional<int> otherwise = std::nullopt) {
  if (otherwise && json_fields::find(object, key) == nullptr) return *otherwise;
  return json_fields::required(object, key, [&](const Json& json) {
    const double value = json.is_number() ? json.get<double>() : 0;
    if (value >= 1 && value <= most && value == std::floor(value)) return static_cast<int>(value);
    throw UsageError(fmt::format("{:.40} is not a whole number from 1 to {}", json.dump(), most));
  });
}

inline double as_positive(const Json& json) {
  const double value = json.is_number() ? json.get<double>() : 0;
  if (value >= 1e-30 && value <= 1e30) return value;
  throw UsageError(fmt::format("{:.40} is not a positive number in range", json.dump()));
}

inline double positive_in(const Json& object, const char* key, std::optional<double> otherwise = std::nullopt) {
  return otherwise && json_fields::find(object, key) == nullptr ? *otherwise
                                                                : json_fields::required(object, key, as_positive);
}

template <class T>
T value_in(const Json& object, const char* key, T otherwise) {
  json_fields::optional(object, key, otherwise);
  return otherwise;
}

/// rope_config.cpp. The model must have its family and head size.
Rope read_rope(const Json& config, const Model& model);

}  // namespace rankbench
