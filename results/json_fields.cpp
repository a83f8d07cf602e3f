#include "results/json_fields.hpp"

namespace rankbench::json_fields {

Json parse_shallow(std::string_view text) {
  constexpr int kDeepest = 32;
  int depth = 0;
  bool quoted = false;
  std::string mended;
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (depth > kDeepest) throw UsageError(fmt::format("it is nested more than {} deep", kDeepest));
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (letter != word.front() || !text.substr(i).starts_with(word)) continue;
      mended += fmt::format(R"({}"{}")", text.substr(copied, i - copied), word);
      copied = i + word.size();
      i = copied - 1;
    }
  }
  return mended.empty() ? parse(text) : parse(mended.append(text.substr(copied)));
}

}  // namespace rankbench::json_fields
