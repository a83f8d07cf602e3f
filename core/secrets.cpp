#include "core/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/text.hpp"

namespace rankbench {
namespace {

constexpr std::string_view kHidden = "(hidden)";
constexpr size_t kNowhere = std::string_view::npos;

bool is_secret_name(std::string_view name) {
  constexpr std::array<std::string_view, 8> kAnywhere{"token",      "secret", "passw",  "passphrase",
                                                      "credential", "auth",   "bearer", "cookie"};
  constexpr std::array<std::string_view, 3> kWholeWords{"pass", "pwd", "creds"};
  std::string text = lower_case(name);
  if (std::ranges::any_of(kAnywhere, [&](std::string_view part) { return text.find(part) != kNowhere; })) return true;
  std::ranges::replace(text, '-', '_');
  return std::ranges::any_of(split(text, '_'), [&](const std::string& word) {
    // InfiniBand's partition and memory keys are plain numbers.
    const bool is_key = word.ends_with("key") && word != "pkey" && word != "rkey" && word != "lkey";
    return is_key || std::ranges::count(kWholeWords, word) > 0;
  });
}

bool is_in_name(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter == '-'; }

/// Libraries print their own fields in lower case, as in "status=12".
bool is_foreign_variable(std::string_view name) {
  return name.size() > 1 && name != lower_case(name) && name == upper_case(name) && !name.starts_with("NCCL_");
}

/// A password may itself hold '/' or '@', so all up to the last '@' goes.
std::string hide_in_urls(std::string word) {
  const size_t scheme = word.find("://");
  const size_t start = scheme != kNowhere ? scheme + 3 : 0;
  if (const size_t at = word.rfind('@'); at != kNowhere && at > start && (scheme != kNowhere || word.find(':') < at))
    word.replace(start, at - start, kHidden);
  if (const size_t query = word.find('?', start); scheme != kNowhere && query != kNowhere)
    word.replace(query + 1, kNowhere, kHidden);
  return word;
}

/// The first place at which a hidden value starts, or the end.
size_t start_of_secret(std::string_view text) {
  for (size_t end = 0; end < text.size(); ++end) {
    const size_t start = end;
    while (end < text.size() && is_in_name(text[end])) ++end;
    if (end == start || end == text.size()) continue;
    const std::string_view name = text.substr(start, end - start);
    const bool takes_value =
        text[end] == '=' || text[end] == ':' || name.starts_with('-') || lower_case(name) == "bearer";
    if ((takes_value && is_secret_name(name)) || (text[end] == '=' && is_foreign_variable(name))) return end + 1;
  }
  return text.size();
}

}  // namespace

std::string hide_secrets(std::string_view text) {
  std::string kept;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(' ', start), text.size() - 1) + 1;
    kept += hide_in_urls(std::string(text.substr(start, end - start)));
    if (text[end - 1] == ' ' && kept.back() != ' ') kept += ' ';
    start = end;
  }
  // A value may be quoted and hold blanks, so its end cannot be known.
  const size_t secret = start_of_secret(kept);
  return secret < kept.size() ? kept.replace(secret, kNowhere, kHidden) : kept;
}

std::map<std::string, std::string> without_secrets(std::map<std::string, std::string> variables) {
  for (auto& [name, value] : variables) value = is_secret_name(name) ? std::string(kHidden) : hide_secrets(value);
  return variables;
}

}  // namespace rankbench
