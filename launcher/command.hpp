#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/text_file.hpp"
#include "ranks/launch_environment.hpp"
#include "results/schema/run.hpp"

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

constexpr int kExitUsage = 2;

constexpr int exit_code_of(Outcome outcome) { return static_cast<int>(outcome); }

struct Command {
  std::string name;
  std::vector<std::string> operands;  // their names in the usage line; a last one such as "LOG..." repeats
  std::string summary;
  std::vector<FlagSpec> flags;

  /// `arguments` are those after the command's name. Returns the exit code.
  int (*main)(const Command& command, const std::vector<std::string>& arguments);

  /// For a command that takes another program's spelling of flags.
  std::vector<std::string> (*respell)(const Command& command, const std::vector<std::string>& arguments) = nullptr;

  [[nodiscard]] Flags parse(const std::vector<std::string>& arguments) const {
    const bool repeats = !operands.empty() && operands.back().ends_with("...");
    return {name, flags, respell != nullptr ? respell(*this, arguments) : arguments,
            repeats ? arguments.size() : operands.size()};
  }
};

/// The `main` of a command that needs no MPI. Under a launcher, one rank answers for all.
template <int (*Body)(const Flags& flags)>
int on_first_rank(const Command& command, const std::vector<std::string>& arguments) {
  return launcher_rank() == 0 ? Body(command.parse(arguments)) : 0;
}

Command run_command();
Command decode_command();
Command serve_command();
Command generate_command();
Command quality_command();
Command collective_command();
Command accept_command();
Command judge_command();
Command check_command();
Command import_command();
Command model_command();
Command report_command();
Command compare_command();
Command list_command();
Command devices_command();

/// One line on standard error.
void tell(const std::string& message);

/// From here on only `print_result` reaches standard output. What libraries print there, as NCCL does its log, goes to
/// standard error.
void reserve_standard_output();

/// For a command that saves its results: from here on, output that nobody reads any more, as after `| head`, is
/// dropped.
void outlive_reader();

/// Writes to standard output, and throws if that fails, as on a full disk.
void print_result(std::string_view text);
void print_result(const TextWriter& write);

}  // namespace rankbench
