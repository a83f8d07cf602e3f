#include "results/import/log_line.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "results/import/sweep.hpp"

namespace rankbench::nccl_tests {
namespace {

constexpr size_t kLongestLine = 2000;  // no row comes near it, and the rest of a message is not needed
constexpr size_t kNowhere = std::string::npos;

void blank_out(std::string& line, size_t start, size_t end) { line.replace(start, end - start, end - start, ' '); }

/// mpirun --tag-output writes "[1,0]<stdout>:" before each piece that it forwards, and a row is three pieces.
void blank_out_tags(std::string& line) {
  constexpr std::string_view kEnd = "]<stdout>:";
  for (size_t end = line.find("]<std"); end != kNowhere; end = line.find("]<std", end + 1)) {
    const size_t start = line.rfind('[', end);
    if (start != kNowhere) blank_out(line, start, std::min(end + kEnd.size(), line.size()));
  }
}

bool is_label(std::string_view text) {
  const size_t start = text.find_first_not_of(' ');
  return start != kNowhere && text.find_first_not_of("0123456789", start) == kNowhere;
}

/// srun -l writes "12: ", padded to one width for all ranks. That width tells a label from a cell that it touches.
void blank_out_labels(std::string& line) {
  const size_t width = line.find(": ");
  if (width == kNowhere || !is_label(line.substr(0, width))) return;
  for (size_t colon = width; colon != kNowhere; colon = line.find(": ", colon + 1)) {
    const bool ends_a_host = colon > width && line.compare(colon, 7, ": Test ") == 0;
    if (!ends_a_host && is_label(std::string_view(line).substr(colon - width, width)))
      blank_out(line, colon - width, colon + 1);
  }
}

/// The length of the cell in a word such as "-1node7".
size_t cell_before_host(std::string_view word, const Hosts& hosts) {
  for (size_t length = 0; length < word.size(); ++length) {
    if (hosts.contains(word.substr(length))) return length;
  }
  return word.starts_with("N/A") ? 3 : std::min(word.find_first_not_of("-0123456789."), word.size());
}

size_t start_of_message(const std::string& line, const Hosts& hosts) {
  size_t sender_end = line.find(": Test ");
  if (const size_t nccl = std::min(line.find("] NCCL INFO"), line.find(" NCCL WARN")); nccl < sender_end) {
    sender_end = line.rfind(" [", nccl);
    if (sender_end == kNowhere) return 0;
  }
  if (sender_end == kNowhere) return line.size();
  if (const size_t trace = line.rfind(" .. ", sender_end); trace != kNowhere) return trace;
  const size_t word = sender_end == 0 ? 0 : line.rfind(' ', sender_end - 1) + 1;
  const size_t host_end = std::min(line.find(':', word), sender_end);
  return word + cell_before_host(std::string_view(line).substr(word, host_end - word), hosts);
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (size_t start = text.find_first_not_of(' '); start != kNowhere;) {
    const size_t end = text.find(' ', start);
    words.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(' ', end);
  }
  return words;
}

}  // namespace

LogLine split_line(std::string_view line, const Hosts& hosts) {
  std::string text(line.substr(0, kLongestLine));
  std::replace(text.begin(), text.end(), '\t', ' ');
  // A table that was pasted from mail or a web page has no-break spaces.
  for (size_t at = text.find("\u00A0"); at != kNowhere; at = text.find("\u00A0", at)) blank_out(text, at, at + 2);
  blank_out_tags(text);
  blank_out_labels(text);
  const size_t message = start_of_message(text, hosts);
  const std::string_view own = std::string_view(text).substr(0, message);
  const size_t hash = own.find('#');
  return {words_of(own.substr(0, hash)), words_of(hash == kNowhere ? "" : own.substr(hash + 1)),
          as_text(words_of(text.substr(message)))};
}

bool starts_with_phrase(Words words, std::string_view phrase) {
  for (const std::string& word : words) {
    const std::string_view wanted = phrase.substr(0, phrase.find(' '));
    if (word.size() != wanted.size() || lower_case(word) != wanted) return false;
    if (wanted.size() == phrase.size()) return true;
    phrase.remove_prefix(wanted.size() + 1);
  }
  return false;
}

std::string as_text(Words words) { return join({words.begin(), words.end()}, " ").substr(0, kLongestQuote); }

}  // namespace rankbench::nccl_tests
