// What a report says, and in which order.
#pragma once

#include "results/report/markup.hpp"
#include "results/report/report.hpp"

namespace rankbench {

/// The opening: the verdict with its findings, or the outcome and the decode winner.
void compose_answer(const Report& report, Markup& out);

/// What follows it: figures, tables and the environment.
void compose_evidence(const Report& report, Markup& out);

}  // namespace rankbench
