// A verdict and its findings in words.
#pragma once

#include <string>

#include "results/schema/verdict.hpp"

namespace rankbench {

/// "FAIL: 2 findings, 1 warning; 6 of 6 node pairs tested".
std::string verdict_headline(const Verdict& verdict);

/// The part, the case, the figures and the evidence in one sentence.
std::string describe_finding(const Finding& finding);

std::string describe_part(const Finding& finding);
std::string describe_evidence(const Finding& finding);
std::string format_value(double value, const std::string& unit);

}  // namespace rankbench
