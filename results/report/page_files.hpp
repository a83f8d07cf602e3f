#pragma once

#include <map>
#include <string_view>

namespace rankbench {

/// The style sheets and scripts of page/, by name. They are built into the binary.
const std::map<std::string_view, std::string_view>& page_files();

}  // namespace rankbench
