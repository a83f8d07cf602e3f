#include <fmt/format.h>

#include <algorithm>

#include "core/collective.hpp"
#include "core/errors.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "launcher/command.hpp"
#include "launcher/version.hpp"

namespace rankbench {
namespace {

bool asks_for_help(const std::string& argument) { return argument == "--help" || argument == "-h"; }

/// Under a launcher, one rank answers for all.
int print_once(const std::string& text) {
  if (launcher_rank() == 0) print_result(text);
  return 0;
}

std::string overview(const std::vector<Command>& commands) {
  const std::vector<TableRow> rows = each_of(commands, [](const Command& command) {
    return TableRow{"", command.name, command.summary};
  });
  return "Usage: [mpirun -np N | srun --mpi=pmix] rankbench COMMAND [FLAGS]\n\n" + render_table("lll", rows) +
         "\n`rankbench COMMAND --help` lists a command's flags.\n"
         "Exit codes: 0 passed, 1 failed, 2 bad usage or input, 3 incomplete.\n";
}

/// As a link named all_reduce_perf, or with that for a command, it is `rankbench collective all_reduce_perf`.
std::vector<std::string> with_command(std::vector<std::string> arguments) {
  const auto is_program = [](const std::string& name) {
    return (name.ends_with("_perf") || name.ends_with("_perf_mpi")) && find_collective(name);
  };
  if (is_program(program_invocation_short_name)) arguments.insert(arguments.begin(), program_invocation_short_name);
  if (!arguments.empty() && is_program(arguments.front())) arguments.insert(arguments.begin(), "collective");
  return arguments;
}

int dispatch(const std::vector<std::string>& arguments) {
  const std::vector<Command> commands{run_command(),      serve_command(),   decode_command(),     model_command(),
                                      generate_command(), quality_command(), collective_command(), accept_command(),
                                      judge_command(),    check_command(),   import_command(),     report_command(),
                                      compare_command(),  list_command(),    devices_command()};
  const std::vector<std::string> names = each_of(commands, &Command::name);
  if (arguments.empty()) throw UsageError(fmt::format("name a command: {}; see `rankbench --help`", join(names, ", ")));
  const std::string& name = arguments.front();
  if (asks_for_help(name) || name == "help") return print_once(overview(commands));
  if (name == "--version") return print_once(fmt::format("rankbench {} ({})\n", kVersion, kCommit));

  const auto place = static_cast<size_t>(std::find(names.begin(), names.end(), name) - names.begin());
  if (place == names.size()) {
    throw UsageError(fmt::format("unknown command '{}'; the commands are {}", name, join(names, ", ")));
  }
  const Command& command = commands[place];
  if (std::any_of(arguments.begin(), arguments.end(), asks_for_help)) {
    return print_once(fmt::format("Usage: rankbench {} [FLAGS]{}\n{}\n\n{}", name,
                                  command.operands.empty() ? "" : " " + join(command.operands, " "), command.summary,
                                  Flags::help(command.flags)));
  }
  return command.main(command, {arguments.begin() + 1, arguments.end()});
}

}  // namespace
}  // namespace rankbench

int main(int argc, char** argv) {
  using namespace rankbench;
  reserve_standard_output();
  ignore_interactive_step();
  try {
    return dispatch(with_command({argv + 1, argv + argc}));
  } catch (const UsageError& error) {
    // The other ranks leave quietly: a launcher that saw one of them fail could kill rank 0 before it has spoken.
    if (launcher_rank() != 0) return 0;
    tell(error.what());
    return kExitUsage;
  } catch (const std::exception& error) {
    tell(error.what());
    return exit_code_of(Outcome::kIncomplete);
  }
}
