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

struct LogLine {
  std::vector<std::string> cells;    // the words before any '#'
  std::vector<std::string> comment;  // those after it
  std::string message;               // from some rank's "HOST:PID:TID [0] NCCL ..." or "HOST: Test ..." on
};

/// `hosts` tell where a cell ends and a message starts when there is no blank between them.
LogLine split_line(std::string_view line, const Hosts& hosts);

/// In any letter case; `phrase` is in lower case.
bool starts_with_phrase(Words words, std::string_view phrase);

std::string as_text(Words words);

}  // namespace rankbench::nccl_tests
