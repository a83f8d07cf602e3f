// The cases that plans and criteria may name.
#pragma once

#include "suites/runner/options.hpp"

namespace rankbench::acceptance {

/// Those of every suite, each once.
std::vector<std::string> case_names(RunOptions options, bool on_gpus);

/// On either kind of device.
std::vector<std::string> case_names(const RunOptions& options);

/// The cases for training and for choosing a format or an all-reduce, some of which a healthy GPU skips. A plan's `*`
/// reaches them only where it matches no other.
bool is_specialised(const std::string& name);

}  // namespace rankbench::acceptance
