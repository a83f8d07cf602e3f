#pragma once

#include <filesystem>

#include "results/schema/run.hpp"

namespace rankbench {

/// Writes report.html beside run.json. The results are safe by then, so a failure is only told.
void save_page(const std::filesystem::path& folder, const Run& run);

}  // namespace rankbench
