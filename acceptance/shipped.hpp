#pragma once

#include <map>
#include <string_view>

namespace rankbench::acceptance {

/// The text of this folder's TOML files, by path: "judge/criteria.toml", "plan/plans/quick.toml".
const std::map<std::string_view, std::string_view>& shipped_files();

}  // namespace rankbench::acceptance
