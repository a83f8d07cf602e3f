#include "core/json.hpp"

#include <fmt/compile.h>
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/text.hpp"

namespace rankbench::json {
namespace {

constexpr int kDeepest = 32;  // The parser recurses.

// NOLINTBEGIN(readability-identifier-naming): RapidJSON's names

/// A text in pieces, as the stream that RapidJSON reads. It gives zeros after its end.
class PieceStream {
 public:
  using Ch = char;

  explicit PieceStream(const Pieces& pieces) : pieces_(pieces) {}

  [[gnu::always_inline]] char Peek() { return next_ != end_ || refill() ? *next_ : '\0'; }
  [[gnu::always_inline]] char Take() { return next_ != end_ || refill() ? *next_++ : '\0'; }
  [[nodiscard]] size_t Tell() const { return bytes_before_ + (next_ - begin_); }

  // Only parsing in place would write.
  static char* PutBegin() { return nullptr; }
  static void Put(char /*letter*/) {}
  static size_t PutEnd(char* /*begin*/) { return 0; }

  [[nodiscard]] bool has_ended() const { return has_ended_; }

  [[nodiscard]] std::string place() const {
    const size_t lines = lines_before_ + std::count(begin_, next_, '\n');
    return lines > 0 ? fmt::format("line {}, byte {} of the text", lines + 1, Tell() + 1)
                     : fmt::format("byte {}", Tell() + 1);
  }

 private:
  /// Out of line, so that what is called for every byte is small enough to inline.
  [[gnu::noinline]] bool refill() {
    if (has_ended_) return false;
    bytes_before_ += end_ - begin_;
    lines_before_ += std::count(begin_, end_, '\n');
    const std::string_view piece = pieces_();
    next_ = begin_ = piece.data();
    end_ = begin_ + piece.size();
    has_ended_ = piece.empty();
    return !has_ended_;
  }

  const Pieces& pieces_;
  const char* begin_ = nullptr;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  size_t bytes_before_ = 0;
  size_t lines_before_ = 0;
  bool has_ended_ = false;
};

/// Makes a document of the parser's events, and one of each item of a long list.
class Builder {
 public:
  Builder(rapidjson::Document& whole, std::string_view list_key, const std::function<void(const Value&)>& take)
      : whole_(whole), list_key_(list_key), take_(take) {}

  bool Null() { return target_->Null() && end_value(); }
  bool Bool(bool value) { return target_->Bool(value) && end_value(); }
  bool String(const char* text, unsigned size, bool copy) { return target_->String(text, size, copy) && end_value(); }
  bool StartObject() { return ++depth_ <= kDeepest && target_->StartObject(); }
  bool EndObject(unsigned count) { return --depth_ >= 0 && target_->EndObject(count) && end_value(); }

  bool Key(const char* text, unsigned size, bool copy) {
    if (depth_ == 1) is_at_list_ = take_ && list_key_ == std::string_view(text, size);
    return target_->Key(text, size, copy);
  }

  bool StartArray() {
    if (++depth_ > kDeepest || !target_->StartArray()) return false;
    if (depth_ == 2 && is_at_list_) target_ = &item_;
    return true;
  }

  bool EndArray(unsigned count) {
    if (--depth_ == 1 && std::exchange(target_, &whole_) == &item_) count = 0;
    return target_->EndArray(count) && end_value();
  }

  /// RapidJSON's own conversion is not exact.
  bool RawNumber(const char* text, unsigned size, bool copy) {
    double real = 0;
    if (std::from_chars(text, text + size, real).ec != std::errc()) return false;
    if (!std::isfinite(real)) return String(text, size, copy);
    const bool is_whole = real == std::floor(real) && !(real == 0 && std::signbit(real));
    const auto reads_as = [&](auto& whole) {
      const auto [end, error] = std::from_chars(text, text + size, whole);
      return end == text + size && error == std::errc();
    };
    if (int64_t whole = 0; is_whole && reads_as(whole)) return Int64(whole);
    if (uint64_t whole = 0; is_whole && reads_as(whole)) return Uint64(whole);
    return is_whole && std::abs(real) < 0x1p63 ? Int64(static_cast<int64_t>(real)) : Double(real);
  }

  bool Int(int value) { return Int64(value); }
  bool Uint(unsigned value) { return Int64(value); }
  bool Int64(int64_t value) { return target_->Int64(value) && end_value(); }
  bool Uint64(uint64_t value) { return target_->Uint64(value) && end_value(); }
  bool Double(double value) { return target_->Double(value) && end_value(); }

  [[nodiscard]] bool is_too_deep() const { return depth_ > kDeepest; }

 private:
  bool end_value() {
    if (target_ != &item_ || depth_ != 2) return true;
    auto has_had_its_events = [](const rapidjson::Document& /*item*/) { return true; };
    take_(item_.Populate(has_had_its_events));
    item_.SetNull();
    item_.GetAllocator().Clear();
    return true;
  }

  rapidjson::Document& whole_;
  rapidjson::Document item_;
  rapidjson::Document* target_ = &whole_;
  std::string_view list_key_;
  const std::function<void(const Value&)>& take_;
  int depth_ = 0;
  bool is_at_list_ = false;
};

// NOLINTEND(readability-identifier-naming)

template <unsigned kEncodingFlag>
Document parse_with(const Pieces& pieces, std::string_view key, const std::function<void(const Value&)>& take) {
  constexpr unsigned kFlags = kEncodingFlag | rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
  auto generate = [&](rapidjson::Document& target) {
    PieceStream stream(pieces);
    Builder builder(target, key, take);
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
    if (!result.IsError() && stream.has_ended()) return true;
    if (builder.is_too_deep()) throw SyntaxError(fmt::format("it is nested more than {} deep", kDeepest), false);
    const char* cause = result.Code() == rapidjson::kParseErrorTermination ? "A number is out of range."
                        : result.IsError()                                 ? rapidjson::GetParseError_En(result.Code())
                                                                           : "It holds a zero byte.";
    throw SyntaxError(fmt::format("not valid JSON, or cut short: at {}: {}", stream.place(), cause),
                      stream.has_ended());
  };
  const auto document = std::make_shared<rapidjson::Document>();
  document->Populate(generate);
  return document;
}

Pieces in_one_piece(std::string_view text) {
  return [text]() mutable { return std::exchange(text, {}); };
}

void expect(const Value& value, Type type) {
  constexpr std::array kWanted{"null", "a boolean", "a number", "a string", "an array", "an object"};
  if (type_of(value) == type) return;
  throw UsageError(fmt::format("expected {}, found {}", kWanted.at(static_cast<size_t>(type)),
                               split(kWanted.at(static_cast<size_t>(type_of(value))), ' ').back()));
}

const Value* last_member(const Value& object, std::string_view key) {
  expect(object, Type::kObject);
  for (auto member = object.MemberEnd(); member != object.MemberBegin();) {
    --member;
    if (key == std::string_view(member->name.GetString(), member->name.GetStringLength())) return &member->value;
  }
  return nullptr;
}

}  // namespace

Document parse(std::string_view text) { return parse(in_one_piece(text), "", {}); }

Document parse(const Pieces& pieces, std::string_view key, const std::function<void(const Value&)>& take) {
  return parse_with<rapidjson::kParseValidateEncodingFlag>(pieces, key, take);
}

Document parse_packed(std::string_view text) { return parse_with<0>(in_one_piece(text), "", {}); }

Type type_of(const Value& value) {
  constexpr std::array kByRapidJsonType{Type::kNull,  Type::kBoolean, Type::kBoolean, Type::kObject,
                                        Type::kArray, Type::kString,  Type::kNumber};
  return kByRapidJsonType.at(value.GetType());
}

bool boolean_of(const Value& value) {
  expect(value, Type::kBoolean);
  return value.GetBool();
}

double number_of(const Value& value) {
  expect(value, Type::kNumber);
  return value.GetDouble();
}

uint64_t count_of(const Value& value, uint64_t most) {
  if (value.IsUint64() && value.GetUint64() <= most) return value.GetUint64();
  if (number_of(value) == 0) return 0;
  throw UsageError(fmt::format("{} is not a whole number in range", value.GetDouble()));
}

std::string_view text_of(const Value& value) {
  expect(value, Type::kString);
  return {value.GetString(), value.GetStringLength()};
}

std::vector<const Value*> items_of(const Value& array) {
  expect(array, Type::kArray);
  std::vector<const Value*> items;
  items.reserve(array.Size());
  for (const Value& item : array.GetArray()) items.push_back(&item);
  return items;
}

std::vector<std::pair<std::string_view, const Value*>> members_of(const Value& object) {
  expect(object, Type::kObject);
  std::vector<std::pair<std::string_view, const Value*>> members;
  members.reserve(object.MemberCount());
  for (const auto& member : object.GetObject()) members.emplace_back(text_of(member.name), &member.value);
  return members;
}

std::optional<int64_t> integer_in(const Value& value) {
  return value.IsInt64() ? std::optional(value.GetInt64()) : std::nullopt;
}

const Value* find(const Value& object, std::string_view key) {
  const Value* value = last_member(object, key);
  return value != nullptr && !value->IsNull() ? value : nullptr;
}

bool contains(const Value& object, std::string_view key) { return last_member(object, key) != nullptr; }

struct Writer::State {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer> out{buffer};
};

Writer::Writer() : state_(std::make_unique<State>()) {}

Writer::~Writer() = default;

void Writer::write_key(std::string_view key) { put(key); }

std::string_view Writer::text() const { return {state_->buffer.GetString(), state_->buffer.GetSize()}; }

void Writer::put(Token token) {
  auto& out = state_->out;
  if (token == Token::kNull) out.Null();
  if (token == Token::kFalse || token == Token::kTrue) out.Bool(token == Token::kTrue);
  if (token == Token::kOpenArray) out.StartArray();
  if (token == Token::kCloseArray) out.EndArray();
  if (token == Token::kOpenObject) out.StartObject();
  if (token == Token::kCloseObject) out.EndObject();
}

void Writer::put(int64_t number) { state_->out.Int64(number); }

void Writer::put(uint64_t number) { state_->out.Uint64(number); }

/// With the fewest digits that read back to the same bits, which RapidJSON's own are not always.
void Writer::put(double number) {
  if (!std::isfinite(number)) return put(Token::kNull);
  fmt::basic_memory_buffer<char, 32> digits;
  fmt::format_to(fmt::appender(digits), FMT_COMPILE("{}"), number);
  if (std::ranges::none_of(digits, [](char letter) { return letter == '.' || letter == 'e'; }))
    digits.append(std::string_view(".0"));
  put_written({digits.data(), digits.size()});
}

void Writer::put(std::string_view text) { state_->out.String(text.data(), static_cast<unsigned>(text.size())); }

void Writer::put(const Value& value) { value.Accept(state_->out); }

void Writer::put_written(std::string_view json) {
  state_->out.RawValue(json.data(), json.size(), rapidjson::kObjectType);
}

std::string without_controls(std::string json) {
  if (std::ranges::all_of(json, [](unsigned char letter) { return letter < 0x7F; })) return json;
  std::string text;
  for (std::string_view rest = json; !rest.empty();) {
    const Character character = first_character(rest);
    text += character.is_control ? fmt::format("\\u{:04x}", uint32_t{character.code}) : rest.substr(0, character.bytes);
    rest.remove_prefix(character.bytes);
  }
  return text;
}

std::string indented(std::string_view json) {
  rapidjson::StringBuffer buffer;
  rapidjson::PrettyWriter<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>> out(buffer);
  out.SetIndent(' ', 2);
  parse(json)->Accept(out);
  return buffer.GetString();
}

}  // namespace rankbench::json
