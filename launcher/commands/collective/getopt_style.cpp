#include "launcher/commands/collective/getopt_style.hpp"

#include <fmt/format.h>
#include <getopt.h>

#include <algorithm>

#include "core/errors.hpp"

namespace rankbench {
namespace {

constexpr int kOperand = 1;
constexpr int kFirstSpec = 256;  // codes from here on are places in the specs

}  // namespace

std::vector<std::string> respell_getopt_style(const std::string& command, const std::vector<FlagSpec>& specs,
                                              std::vector<std::string> arguments) {
  std::string letters = "-:";  // operands in their order, and a missing value told from an unknown flag
  std::vector<option> long_forms;
  std::map<int, const FlagSpec*> spec_of_code;
  for (const FlagSpec& spec : specs) {
    const int code = spec.letter != 0 ? spec.letter : kFirstSpec + static_cast<int>(long_forms.size());
    long_forms.push_back({spec.name.c_str(), spec.value_name.empty() ? no_argument : required_argument, nullptr, code});
    spec_of_code[code] = &spec;
    if (spec.letter != 0) letters += fmt::format("{}{}", spec.letter, spec.value_name.empty() ? "" : ":");
  }
  long_forms.push_back({});
  arguments.insert(arguments.begin(), command);
  std::vector<char*> words(arguments.size() + 1);
  std::transform(arguments.begin(), arguments.end(), words.begin(), [](std::string& word) { return word.data(); });

  std::map<std::string, std::string> flags;
  std::vector<std::string> operands{"--"};
  optind = 0;
  for (int word = 1;; word = optind) {
    const int code =
        getopt_long(static_cast<int>(arguments.size()), words.data(), letters.c_str(), long_forms.data(), nullptr);
    if (code == -1) break;
    if (code == kOperand) {
      operands.emplace_back(optarg);
    } else if (const auto spec = spec_of_code.find(code); spec != spec_of_code.end()) {
      flags[spec->second->name] = optarg != nullptr ? fmt::format("={}", optarg) : "";
    } else {
      const char* fault = spec_of_code.contains(optopt) ? "takes no value" : "is an unknown flag, or short for several";
      throw UsageError(fmt::format("'{}' {}; see `rankbench {} --help`", arguments[word],
                                   code == ':' ? "needs a value" : fault, command));
    }
  }
  std::vector<std::string> respelt;
  respelt.reserve(arguments.size());
  for (const auto& [name, value] : flags) respelt.push_back(fmt::format("--{}{}", name, value));
  respelt.insert(respelt.end(), operands.begin(), operands.end());
  respelt.insert(respelt.end(), arguments.begin() + optind, arguments.end());
  return respelt;
}

}  // namespace rankbench
