// With RapidJSON, which reads a record five times as fast as nlohmann-json.
#include <fmt/format.h>
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <array>
#include <charconv>
#include <cmath>

#include "core/errors.hpp"
#include "results/record_json.hpp"

namespace rankbench {
namespace {

using Value = rapidjson::Value;

/// Passes events on to a document. It converts numbers itself, since RapidJSON's conversion is not exact.
struct Builder : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
  static constexpr int kDeepest = 64;  // the parser recurses

  rapidjson::Document& document;
  int depth = 0;

  // NOLINTBEGIN(readability-identifier-naming): RapidJSON's names
  bool Null() { return document.Null(); }
  bool Bool(bool value) { return document.Bool(value); }
  bool String(const char* text, unsigned size, bool copy) { return document.String(text, size, copy); }
  bool StartObject() { return ++depth <= kDeepest && document.StartObject(); }
  bool EndObject(unsigned count) { return --depth >= 0 && document.EndObject(count); }
  bool StartArray() { return ++depth <= kDeepest && document.StartArray(); }
  bool EndArray(unsigned count) { return --depth >= 0 && document.EndArray(count); }

  bool RawNumber(const char* text, unsigned size, bool /*copy*/) {
    double real = 0;
    if (std::from_chars(text, text + size, real).ec != std::errc()) return false;
    if (real != std::floor(real) || std::abs(real) >= 0x1p63 || (real == 0 && std::signbit(real)))
      return document.Double(real);
    int64_t whole = 0;  // may be spelled 4096.0, as some JSON tools write it
    return document.Int64(std::from_chars(text, text + size, whole).ptr == text + size ? whole
                                                                                       : static_cast<int64_t>(real));
  }
  // NOLINTEND(readability-identifier-naming)
};

bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (; text.size() >= 32; text.remove_prefix(32)) {
    for (size_t i = 0; i < 32; ++i) bits |= text[i];  // a fixed count, which compiles to vector code
  }
  for (const char letter : text) bits |= letter;
  return (bits & 0x80) == 0;
}

/// The document points into `text`.
void parse_into(std::string_view json, std::string& text, rapidjson::Document& document) {
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag;
  text.assign(json.size() + 4, '\0');  // validating a cut UTF-8 sequence reads to its end
  json.copy(text.data(), json.size());
  rapidjson::InsituStringStream stream(text.data());
  rapidjson::ParseResult result;
  auto generate = [&](rapidjson::Document& target) {
    Builder builder{{}, target};
    rapidjson::Reader reader;
    result = is_ascii(json) ? reader.Parse<kFlags>(stream, builder)
                            : reader.Parse<kFlags | rapidjson::kParseValidateEncodingFlag>(stream, builder);
    return !result.IsError();
  };
  document.Populate(generate);
  if (!result.IsError() && stream.Tell() == json.size()) return;
  const char* cause = result.Code() == rapidjson::kParseErrorTermination
                          ? "A number is out of range, or the nesting too deep."
                      : result.IsError() ? rapidjson::GetParseError_En(result.Code())
                                         : "It holds a zero byte.";
  throw UsageError(fmt::format("not valid JSON, or cut short: at byte {}: {}", stream.Tell() + 1, cause));
}

const Value& expect(const Value& value, bool holds, const char* wanted) {
  constexpr std::array kTypes{"null", "boolean", "boolean", "object", "array", "string", "number"};
  if (!holds) throw UsageError(fmt::format("expected {}, found {}", wanted, kTypes.at(value.GetType())));
  return value;
}

std::string_view view_of(const Value& value) {
  expect(value, value.IsString(), "a string");
  return {value.GetString(), value.GetStringLength()};
}

std::string read_text(const Value& value) { return std::string(view_of(value)); }

double read_number(const Value& value) { return expect(value, value.IsNumber(), "a number").GetDouble(); }

template <class Integer>
Integer read_count(const Value& value) {
  if (read_number(value) == 0) return 0;
  if (!value.IsInt64() || value.GetInt64() < 0 || value.GetInt64() > std::numeric_limits<Integer>::max()) {
    throw UsageError(fmt::format("{} is not a whole number in range", value.GetDouble()));
  }
  return static_cast<Integer>(value.GetInt64());
}

double read_duration(const Value& value) {
  const double seconds = read_number(value);
  if (seconds <= 0) throw UsageError(fmt::format("{} is not a positive time", seconds));
  return seconds;
}

template <class Enum, Enum kLast>
Enum read_choice(const Value& value) {
  for (int choice = 0; choice <= static_cast<int>(kLast); ++choice) {
    if (view_of(value) == name_of(static_cast<Enum>(choice))) return static_cast<Enum>(choice);
  }
  throw UsageError(fmt::format("unknown value '{:.40}'", view_of(value)));
}

template <auto kRead>
auto read_list(const Value& value) {
  std::vector<decltype(kRead(value))> items;
  items.reserve(expect(value, value.IsArray(), "an array").Size());
  for (const Value& item : value.GetArray()) items.push_back(kRead(item));
  return items;
}

template <class T, class Read>
void read_member(std::string_view key, const Value& value, T& target, Read read) {
  try {
    target = read(value);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{:.200}: {}", key, error.what()));
  }
}

/// Leaves `target` as it is, and returns false, if the key is absent or null.
template <class T, class Read>
bool optional(const Value& object, const char* key, T& target, Read read) {
  const auto found = expect(object, object.IsObject(), "an object").FindMember(key);
  if (found == object.MemberEnd() || found->value.IsNull()) return false;
  read_member(key, found->value, target, read);
  return true;
}

template <class T, class Read>
void required(const Value& object, const char* key, T& target, Read read) {
  if (!optional(object, key, target, read)) throw UsageError(fmt::format("'{}' is missing", key));
}

Summary read_summary(const Value& value) {
  Summary seconds;
  required(value, "median", seconds.median, read_duration);
  required(value, "min", seconds.min, read_duration);
  required(value, "max", seconds.max, read_duration);
  required(value, "mean", seconds.mean, read_duration);
  required(value, "stddev", seconds.stddev, read_number);
  required(value, "p90", seconds.p90, read_duration);
  required(value, "p99", seconds.p99, read_duration);
  return seconds;
}

Check read_check(const Value& value) {
  Check check{.relative_error = INFINITY};  // which is written as null
  required(value, "method", check.method, read_text);
  optional(value, "relative_error", check.relative_error, read_number);
  optional(value, "bound", check.bound, read_number);
  return check;
}

Params read_params(const Value& object) {
  Params params;
  for (const auto& [name, value] : expect(object, object.IsObject(), "an object").GetObject()) {
    if (value.IsString()) params.values[read_text(name)] = read_text(value);
    if (value.IsBool()) params.values[read_text(name)] = value.GetBool();
    if (value.IsNumber())
      params.values[read_text(name)] = value.IsInt64() ? Param(value.GetInt64()) : value.GetDouble();
  }
  return params;
}

std::map<std::string, double> read_metrics(const Value& object) {
  std::map<std::string, double> metrics;
  for (const auto& [name, value] : expect(object, object.IsObject(), "an object").GetObject()) {
    if (!value.IsNull()) read_member(view_of(name), value, metrics[read_text(name)], read_number);
  }
  return metrics;
}

Record read_record(const Value& value) {
  Record record;
  required(value, "case", record.name, read_text);
  required(value, "suite", record.suite, read_text);
  required(value, "provider", record.provider, read_text);
  required(value, "ranks", record.ranks, read_list<read_count<int>>);
  if (record.ranks.empty()) throw UsageError("'ranks' is empty");
  required(value, "status", record.status, read_choice<Status, Status::kError>);
  required(value, "basis", record.basis, read_choice<Basis, Basis::kImported>);
  optional(value, "params", record.params, read_params);
  optional(value, "attempt", record.attempt, read_count<int>);
  optional(value, "launches_per_sample", record.launches_per_sample, read_count<int>);
  optional(value, "reason", record.reason, read_text);
  optional(value, "bytes", record.bytes, read_count<int64_t>);
  optional(value, "flops", record.flops, read_count<int64_t>);
  optional(value, "seconds", record.seconds, read_summary);
  optional(value, "samples", record.samples, read_list<read_number>);
  optional(value, "check", record.check, read_check);
  optional(value, "metrics", record.metrics, read_metrics);
  return record;
}

std::optional<Record> parse(std::string_view json, bool may_end_journal) {
  std::string text;
  rapidjson::Document document;
  parse_into(json, text, document);
  if (may_end_journal && document.IsObject() && document.HasMember("run")) return std::nullopt;
  return read_record(document);
}

}  // namespace

Record parse_record(std::string_view json) { return *parse(json, false); }

std::optional<Record> parse_journal_record(std::string_view json) { return parse(json, true); }

}  // namespace rankbench
