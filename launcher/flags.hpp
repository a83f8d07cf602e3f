#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rankbench {

struct FlagSpec {
  std::string name;
  std::string value_name;  // empty for a switch
  std::string help;
  char letter = 0;  // of its short form, if any
};

/// A subcommand's arguments. Everything here throws UsageError, naming the flag, for what it cannot accept.
class Flags {
 public:
  Flags(const std::string& command, const std::vector<FlagSpec>& specs, const std::vector<std::string>& arguments,
        size_t most_operands);

  static std::string help(const std::vector<FlagSpec>& specs);

  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] std::optional<int> integer(const std::string& name, int least, int most) const;

  /// In lower case; the first choice if the flag is absent.
  [[nodiscard]] std::string choice(const std::string& name, const std::vector<std::string>& choices) const;

  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> operands_;
};

}  // namespace rankbench
