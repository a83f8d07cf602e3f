// What acceptance needs to know from a case's name.
#pragma once

#include <vector>

#include "core/collective.hpp"
#include "core/quantity.hpp"

namespace rankbench::acceptance {

/// `*` stands for any text, and letter case is free.
bool matches(const std::string& pattern, const std::string& name);

std::string_view suite_of(std::string_view name);

inline bool is_collective(std::string_view name) { return suite_of(name) == "collective"; }
inline bool is_peer_copy(std::string_view name) { return suite_of(name) == "p2p"; }
inline bool is_fabric(std::string_view name) { return is_collective(name) || is_peer_copy(name); }
inline bool is_soak(std::string_view name) { return suite_of(name) == "soak"; }

/// A collective's name without its size; any other name as it is.
std::string family_of(const std::string& name);

/// Reads "collective/NAME/TYPE/BYTES".
std::optional<CollectiveCase> parse_collective_name(const std::string& name);

/// The same of a name that may go on, with an operation, a root or "in-place".
std::optional<CollectiveCase> collective_in(const std::string& name);

/// What the case's rate is measured in.
Dimension rate_dimension(std::string_view name);

}  // namespace rankbench::acceptance
