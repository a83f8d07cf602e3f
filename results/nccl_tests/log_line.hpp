// Separates what nccl-tests printed on a line from what launchers and NCCL put before, inside and after it.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rankbench::nccl_tests {

using Words = std::span<const std::string>;
using Hosts = std::set<std::string, std::less<>>;

struct PlainLine {
  std::string label;  // the start of the line, if that may say which process wrote it
  std::string text;   // without colours, Markdown, or a launcher's numbers
};

PlainLine make_plain(std::string_view line);

/// Whether the label is a launcher's number for a rank, and no host's name.
bool names_a_rank(std::string_view label);

struct LogLine {
  std::vector<std::string> cells;    // the words before any '#'
  std::vector<std::string> comment;  // those after it
  std::string message;               // from some rank's "HOST:PID:TID [0] NCCL ..." or "HOST: Test ..." on
};

/// `hosts` tell where a cell ends and a message starts when there is no blank between them.
LogLine split_line(const std::string& text, const Hosts& hosts);

/// In any letter case; `phrase` is in lower case.
bool starts_with_phrase(Words words, std::string_view phrase);

std::string as_text(Words words);

}  // namespace rankbench::nccl_tests
