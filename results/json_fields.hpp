// Reading JSON that people bring. Everything here throws UsageError, saying where in the file the fault is.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/errors.hpp"

namespace rankbench::json_fields {

using Json = nlohmann::json;

/// Whole numbers may be spelled 4096.0, as some JSON tools write them.
template <class T>
T convert(const Json& json) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    const auto value = json.get<double>();
    if (value < 0 || value != std::floor(value) || value >= std::ldexp(1.0, std::numeric_limits<T>::digits)) {
      throw UsageError(fmt::format("{} is not a whole number in range", value));
    }
  }
  return json.get<T>();
}

/// Runs `read`, and puts `place` before the message of whatever goes wrong in it.
template <class Read>
auto within(std::string_view place, const Read& read) {
  try {
    return read();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", place, error.what()));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // starts with the library's code in brackets
    throw UsageError(fmt::format("{}: {:.200}", place, message.substr(message.find("] ") + 2)));
  }
}

inline const Json* find(const Json& object, const char* key) {
  if (!object.is_object()) throw UsageError(fmt::format("expected an object, found {}", object.type_name()));
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

template <class Read>
auto required(const Json& object, const char* key, const Read& read) {
  const Json* value = find(object, key);
  if (value == nullptr) throw UsageError(fmt::format("'{}' is missing", key));
  return within(key, [&] { return read(*value); });
}

template <class T>
T required(const Json& object, const char* key) {
  return required(object, key, convert<T>);
}

/// Leaves `target` as it is if the key is absent or null.
template <class T, class Read = T (*)(const Json&)>
void optional(const Json& object, const char* key, T& target, Read read = convert<T>) {
  if (find(object, key) != nullptr) target = required(object, key, read);
}

template <class Read>
auto list_of(Read read) {
  return [read](const Json& json) {
    if (!json.is_array()) throw UsageError(fmt::format("expected an array, found {}", json.type_name()));
    std::vector<decltype(read(json))> items;
    for (const Json& item : json) {
      items.push_back(within(fmt::format("item {}", items.size() + 1), [&] { return read(item); }));
    }
    return items;
  };
}

inline Json parse(std::string_view text) {
  return within("not valid JSON, or cut short", [&] { return Json::parse(text); });
}

/// For files of known shape: refuses deep nesting before it costs memory. Python's NaN and Infinity become strings, so
/// that they matter only where a number is read.
Json parse_shallow(std::string_view text);

}  // namespace rankbench::json_fields
