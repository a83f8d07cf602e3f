// Reports get mailed, so what they take from environments and logs passes through here.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace rankbench {

/// Hides what follows a name such as "token" or "password", a URL's user and query, and the value of any variable but
/// NCCL's harmless ones.
std::string hide_secrets(std::string_view text);

/// The same for values by their names.
std::map<std::string, std::string> without_secrets(std::map<std::string, std::string> variables);

}  // namespace rankbench
