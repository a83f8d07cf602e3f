#include <fmt/compile.h>

#include <algorithm>

#include "results/record_json.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

class Writer {
 public:
  void value(std::string_view text) {
    const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
    if (std::ranges::all_of(text, is_plain)) {
      text_.append("\"").append(text).append("\"");
    } else {
      text_ += one_line(text);
    }
  }

  void value(const char* text) { value(std::string_view(text)); }
  void value(bool flag) { text_ += flag ? "true" : "false"; }
  void value(int number) { value(int64_t{number}); }
  void value(int64_t number) { text_ += fmt::format_int(number).c_str(); }

  /// JSON has no infinity or NaN.
  void value(double number) {
    std::array<char, 32> digits{};
    const char* end = fmt::format_to(digits.data(), FMT_COMPILE("{}"), number);
    const std::string_view shortest(digits.data(), end - digits.data());
    if (!std::isfinite(number)) return void(text_ += "null");
    text_.append(shortest).append(shortest.find_first_of(".e") == std::string_view::npos ? ".0" : "");
  }

  template <class... Types>
  void value(const std::variant<Types...>& any) {
    std::visit([this](const auto& held) { this->value(held); }, any);
  }

  template <class T>
  void value(const std::vector<T>& items) {
    text_ += '[';
    for (const T& item : items) {
      if (&item != items.data()) text_ += ',';
      value(item);
    }
    text_ += ']';
  }

  template <class T>
  void value(const std::map<std::string, T>& members) {
    open();
    for (const auto& [key, item] : members) member(key, item);
    close();
  }

  void value(const Summary& seconds) {
    open();
    member("median", seconds.median).member("min", seconds.min).member("max", seconds.max);
    member("mean", seconds.mean).member("stddev", seconds.stddev).member("p90", seconds.p90).member("p99", seconds.p99);
    close();
  }

  void value(const Check& check) {
    open();
    member("method", check.method).member("relative_error", check.relative_error).member("bound", check.bound);
    close();
  }

  void value(const Record& record) {
    open();
    member("case", record.name).member("suite", record.suite).member("provider", record.provider);
    member("ranks", record.ranks).member("params", record.params.values).member("attempt", record.attempt);
    member("status", name_of(record.status)).member("basis", name_of(record.basis));
    if (!record.reason.empty()) member("reason", record.reason);
    member("bytes", record.bytes).member("flops", record.flops);
    if (record.launches_per_sample > 0) member("launches_per_sample", record.launches_per_sample);
    if (record.seconds) member("seconds", *record.seconds);
    if (!record.samples.empty()) member("samples", record.samples);
    if (record.check) member("check", *record.check);
    member("metrics", record.metrics);
    close();
  }

  template <class T>
  static std::string text_of(const T& item) {
    Writer writer;
    writer.value(item);
    return std::move(writer.text_);
  }

 private:
  void open() { text_ += '{'; }
  void close() { text_ += '}'; }

  template <class T>
  Writer& member(std::string_view key, const T& item) {
    if (text_.back() != '{') text_ += ',';
    value(key);
    text_ += ':';
    value(item);
    return *this;
  }

  std::string text_;
};

}  // namespace

std::string to_json(const Record& record) { return Writer::text_of(record); }

std::string to_json(const Params& params) { return Writer::text_of(params.values); }

std::string to_json(const std::map<std::string, double>& metrics) { return Writer::text_of(metrics); }

}  // namespace rankbench
