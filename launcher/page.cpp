#include "launcher/page.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "launcher/command.hpp"
#include "results/report/report.hpp"
#include "results/store/run_folder.hpp"

namespace rankbench {

void save_page(const std::filesystem::path& folder, const Run& run) {
  try {
    // Pages get mailed, so the folder goes by its own name alone.
    const std::filesystem::path file = std::filesystem::absolute(folder / "run.json").lexically_normal();
    const std::string page = render_html(Report(run, file.parent_path().filename() / file.filename()));
    write_whole_file(folder / "report.html", [&](std::ostream& out) { out << page; });
  } catch (const std::exception& error) {
    tell(fmt::format("{}; `rankbench report {} --format html` prints the page", error.what(),
                     shell_word(folder.string())));
  }
}

}  // namespace rankbench
