#pragma once

#include <gtest/gtest.h>

#include <string>

#include "core/errors.hpp"

namespace rankbench {

inline testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  return (text.find(part) != std::string::npos ? testing::AssertionSuccess() : testing::AssertionFailure())
         << "looked for '" << part << "' in:\n"
         << text;
}

/// The message of the UsageError that `attempt` throws.
template <class Attempt>
std::string refusal_of(const Attempt& attempt) {
  try {
    attempt();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "it was accepted";
}

}  // namespace rankbench
