// The keys of a config.json, read within limits.
#pragma once

#include <algorithm>
#include <map>

#include "core/json.hpp"
#include "decode/model/model.hpp"

namespace rankbench {

constexpr int kMostPositions = 1 << 30;

inline double as_positive(const json::Value& value) {
  const double number = json::type_of(value) == json::Type::kNumber ? json::number_of(value) : 0;
  if (number >= 1e-30 && number <= 1e30) return number;
  throw UsageError(fmt::format("{:.40} is not a positive number in range", json::dump(value)));
}

/// It points into a document. A key that is null counts as absent, which is refused where there is no `otherwise`.
class Config {
 public:
  Config() = default;

  explicit Config(const json::Value& object) {
    for (const auto& [key, value] : json::members_of(object)) values[key] = value;
  }

  [[nodiscard]] const json::Value* find(std::string_view key) const {
    const auto found = values.find(key);
    return found != values.end() && found->second != nullptr && json::type_of(*found->second) != json::Type::kNull
               ? found->second
               : nullptr;
  }

  [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }

  template <class Read>
  auto required(std::string_view key, const Read& read) const {
    if (!has(key)) throw UsageError(fmt::format("'{}' is missing", key));
    return json::within(key, [&] { return read(*find(key)); });
  }

  template <class T>
  [[nodiscard]] T value(std::string_view key, T otherwise) const {
    return has(key) ? required(key, json::read<T>) : std::move(otherwise);
  }

  [[nodiscard]] int count(std::string_view key, int most, std::optional<int> otherwise = std::nullopt) const {
    if (otherwise && !has(key)) return *otherwise;
    return required(key, [&](const json::Value& value) {
      const int64_t number = json::integer_in(value).value_or(0);
      if (number >= 1 && number <= most) return static_cast<int>(number);
      throw UsageError(fmt::format("{:.40} is not a whole number from 1 to {}", json::dump(value), most));
    });
  }

  [[nodiscard]] double positive(std::string_view key, std::optional<double> otherwise = std::nullopt) const {
    return otherwise && !has(key) ? *otherwise : required(key, as_positive);
  }

  void add_defaults(const json::Value& object) {
    for (const auto& [key, value] : json::members_of(object)) {
      if (!has(key)) values[key] = value;
    }
  }

  std::map<std::string_view, const json::Value*> values;
};

inline bool is_object(const json::Value* value) {
  return value != nullptr && json::type_of(*value) == json::Type::kObject;
}

inline bool is_among(const std::string& word, const std::vector<std::string>& words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// rope_config.cpp. A model's windows and heads must be known.
void read_rope(const Config& config, Model& model);

}  // namespace rankbench
