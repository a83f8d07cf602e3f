// JSON to and from our own types. RapidJSON parses and prints, in json.cpp alone. A struct joins in through a function
// `fields(json::Fields&, Struct&)` that lists each field once, and an enum through `name_of` and `choices_of`.
// Readers throw UsageError, saying where in the file the fault is.
#pragma once

#include <fmt/format.h>
#include <rapidjson/fwd.h>

#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/errors.hpp"

namespace rankbench::json {

using Value = rapidjson::Value;

class SyntaxError : public UsageError {
 public:
  SyntaxError(const std::string& message, bool cut_short) : UsageError(message), is_cut_short(cut_short) {}

  bool is_cut_short;  // the text is valid as far as it goes
};

/// Owns the values of a parsed text.
using Document = std::shared_ptr<const Value>;

/// Nesting is limited. Python's NaN and Infinity become strings, so that they matter only where a number is read.
Document parse(std::string_view text);

/// Gives a text piece by piece, and then nothing.
using Pieces = std::function<std::string_view()>;

/// For a text too large to hold: each item of the top-level list `key` goes to `take`, and the list is left empty.
Document parse(const Pieces& pieces, std::string_view key, const std::function<void(const Value&)>& take);

enum class Type { kNull, kBoolean, kNumber, kString, kArray, kObject };

Type type_of(const Value& value);

/// Each of these refuses a value of another type. Whole numbers may be spelled 4096.0, as some JSON tools write them.
bool boolean_of(const Value& value);
double number_of(const Value& value);
uint64_t count_of(const Value& value, uint64_t most);
std::string_view text_of(const Value& value);
std::vector<const Value*> items_of(const Value& array);
std::vector<std::pair<std::string_view, const Value*>> members_of(const Value& object);

/// Empty for anything but a whole number that fits.
std::optional<int64_t> integer_in(const Value& value);

/// A key that is null counts as absent for `find`, but not for `contains`. Of a repeated key the last counts.
const Value* find(const Value& object, std::string_view key);
bool contains(const Value& object, std::string_view key);

/// Runs `read`, and puts `place` before the message of whatever goes wrong in it.
template <class Read>
auto within(std::string_view place, const Read& read) {
  try {
    return read();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{:.4096}: {}", place, error.what()));
  }
}

template <class T>
T read(const Value& value);

template <class Read>
auto list_of(Read read_item) {
  return [read_item](const Value& array) {
    const std::vector<const Value*> values = items_of(array);
    std::vector<decltype(read_item(array))> items;
    items.reserve(values.size());
    try {
      for (const Value* value : values) items.push_back(read_item(*value));
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("item {}: {}", items.size() + 1, error.what()));
    }
    return items;
  };
}

template <class Read>
auto required(const Value& object, std::string_view key, const Read& read_value) {
  const Value* value = find(object, key);
  if (value == nullptr) throw UsageError(fmt::format("'{}' is missing", key));
  return within(key, [&] { return read_value(*value); });
}

template <class T>
T required(const Value& object, std::string_view key) {
  return required(object, key, read<T>);
}

/// Leaves `target` as it is if the key is absent.
template <class T, class Read = T (*)(const Value&)>
void optional(const Value& object, std::string_view key, T& target, Read read_value = read<T>) {
  if (const Value* value = find(object, key)) target = within(key, [&] { return read_value(*value); });
}

/// One value that is already written, as part of an Object or a list.
struct Text {
  template <class T>
  Text(const T& value);

  std::string json;
};

/// For output that no struct stands behind. The members keep their order.
using Object = std::vector<std::pair<std::string, Text>>;

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIsA<Template<Arguments...>, Template> = true;

class Writer {
 public:
  Writer();
  ~Writer();

  /// JSON has no infinity or NaN, so they are written as null.
  template <class T>
  void write(const T& value);

  void write_key(std::string_view key);

  /// One line, with the bytes of its strings as they were given.
  [[nodiscard]] std::string_view text() const;

 private:
  enum class Token { kNull, kFalse, kTrue, kOpenArray, kCloseArray, kOpenObject, kCloseObject };

  void put(Token token);
  void put(int64_t number);
  void put(uint64_t number);
  void put(double number);
  void put(std::string_view text);
  void put(const Value& value);
  void put_written(std::string_view json);

  struct State;
  std::unique_ptr<State> state_;
};

/// Reads or writes the fields of one struct. Keys that it is not told of are ignored.
class Fields {
 public:
  explicit Fields(const Value& object) : object_(&object) {}
  explicit Fields(Writer& writer) : writer_(&writer) {}

  [[nodiscard]] bool is_reading() const { return object_ != nullptr; }

  template <class T, class Read = T (*)(const Value&)>
  void required(std::string_view key, T& field, Read read_value = read<T>) {
    if (is_reading()) field = json::required(*object_, key, read_value);
    derived(key, field);
  }

  /// A required field that JSON holds as another type.
  template <class Stored, class T>
  void required_as(std::string_view key, T& field) {
    if (is_reading()) field = static_cast<T>(json::required<Stored>(*object_, key));
    derived(key, static_cast<Stored>(field));
  }

  /// Always written, and left as it is where a file lacks it.
  template <class T, class Read = T (*)(const Value&)>
  void optional(std::string_view key, T& field, Read read_value = read<T>) {
    if (is_reading()) json::optional(*object_, key, field, read_value);
    derived(key, field);
  }

  /// The same, but left out when it is empty or zero.
  template <class T>
  void sparse(std::string_view key, T& field) {
    if constexpr (requires { field.empty(); }) {
      if (is_reading() || !field.empty()) optional(key, field);
    } else {
      if (is_reading() || field) optional(key, field);
    }
  }

  /// Written for other programs, and never read.
  template <class T>
  void derived(std::string_view key, const T& value) {
    if (is_reading()) return;
    writer_->write_key(key);
    writer_->write(value);
  }

 private:
  const Value* object_ = nullptr;
  Writer* writer_ = nullptr;
};

/// A map whose keys are not text is a list of pairs.
template <class T>
constexpr bool kIsObject = requires(T members) {
  std::string_view(members.begin()->first);
};

template <class T>
T read(const Value& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return boolean_of(value);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(count_of(value, std::numeric_limits<T>::max()));
  } else if constexpr (std::is_floating_point_v<T>) {
    return number_of(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return T(text_of(value));
  } else if constexpr (std::is_enum_v<T>) {
    for (const T choice : choices_of(T{})) {
      if (text_of(value) == name_of(choice)) return choice;
    }
    throw UsageError(fmt::format("unknown value '{:.40}'", text_of(value)));
  } else if constexpr (kIsA<T, std::optional>) {
    return read<typename T::value_type>(value);
  } else if constexpr (kIsA<T, std::vector>) {
    return list_of(read<typename T::value_type>)(value);
  } else if constexpr (kIsObject<T>) {
    T map;
    for (const auto& member : members_of(value)) {
      if (type_of(*member.second) == Type::kNull) continue;
      map[std::string(member.first)] =
          within(member.first.substr(0, 200), [&] { return read<typename T::mapped_type>(*member.second); });
    }
    return map;
  } else if constexpr (kIsA<T, std::map>) {
    T map;
    for (const Value* pair : items_of(value)) {
      map[required<typename T::key_type>(*pair, "key")] = required<typename T::mapped_type>(*pair, "value");
    }
    return map;
  } else {
    T item{};
    Fields reader(value);
    fields(reader, item);
    return item;
  }
}

template <class T>
void Writer::write(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    put(value ? Token::kTrue : Token::kFalse);
  } else if constexpr (std::is_integral_v<T>) {
    put(static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(value));
  } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, Value>) {
    put(value);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    put(std::string_view(value));
  } else if constexpr (std::is_enum_v<T>) {
    write(name_of(value));
  } else if constexpr (std::is_same_v<T, Text>) {
    put_written(value.json);
  } else if constexpr (kIsA<T, std::optional>) {
    value ? write(*value) : put(Token::kNull);
  } else if constexpr (kIsA<T, std::variant>) {
    std::visit([this](const auto& held) { this->write(held); }, value);
  } else if constexpr (kIsObject<T>) {
    put(Token::kOpenObject);
    for (const auto& [key, member] : value) Fields(*this).derived(key, member);
    put(Token::kCloseObject);
  } else if constexpr (kIsA<T, std::pair>) {
    write(Object{{"key", value.first}, {"value", value.second}});
  } else if constexpr (requires { value.begin(); }) {
    put(Token::kOpenArray);
    for (const auto& item : value) write(item);
    put(Token::kCloseArray);
  } else {
    put(Token::kOpenObject);
    Fields writer(*this);
    fields(writer, const_cast<T&>(value));  // One list serves both directions, and writing changes nothing.
    put(Token::kCloseObject);
  }
}

/// For another rank: a path or a host's name arrives byte for byte, even if it is no UTF-8.
template <class T>
std::string pack(const T& value) {
  Writer writer;
  writer.write(value);
  return std::string(writer.text());
}

Document parse_packed(std::string_view text);

template <class T>
T unpack(std::string_view text) {
  return read<T>(*parse_packed(text));
}

template <class T>
Text::Text(const T& value) : json(pack(value)) {}

/// Escapes control characters, and replaces what is no UTF-8.
std::string without_controls(std::string json);

/// For files and terminals, on one line.
template <class T>
std::string dump(const T& value) {
  return without_controls(pack(value));
}

/// With a line for each member and item.
std::string indented(std::string_view json);

}  // namespace rankbench::json
