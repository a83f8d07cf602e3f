// Reports of a run that may have no verdict yet.
#pragma once

#include <filesystem>

#include "results/report/report.hpp"

namespace rankbench {

/// Imported logs, and an acceptance run that was killed, are judged here as `judge` would.
Report report_on(const Run& run, const std::string& file);

/// Writes report.html beside run.json. The results are safe by then, so a failure is only told.
void save_page(const std::filesystem::path& folder, const Run& run);

}  // namespace rankbench
