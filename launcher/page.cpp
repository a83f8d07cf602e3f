#include "launcher/page.hpp"

#include <fmt/format.h>

#include "acceptance/judge.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "launcher/command.hpp"
#include "launcher/standards_flags.hpp"
#include "results/run_folder.hpp"

namespace rankbench {

Report report_on(const Run& run, const std::string& file) {
  if (run.verdict || !acceptance::calls_for_verdict(run)) return {run, file};
  try {
    return {run, file, acceptance::judge(run, recorded_standards({&run, 1}))};
  } catch (const UsageError& error) {
    tell(fmt::format("the report has no verdict: {}", error.what()));
    return {run, file};
  }
}

void save_page(const std::filesystem::path& folder, const Run& run) {
  try {
    // Pages get mailed, so the folder goes by its own name alone.
    const std::filesystem::path file = std::filesystem::absolute(folder / "run.json").lexically_normal();
    const std::string page = render_html(report_on(run, file.parent_path().filename() / file.filename()));
    write_whole_file(folder / "report.html", [&](std::ostream& out) { out << page; });
  } catch (const std::exception& error) {
    tell(fmt::format("{}; `rankbench report {} --format html` prints the page", error.what(),
                     shell_word(folder.string())));
  }
}

}  // namespace rankbench
