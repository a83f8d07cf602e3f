// What a report says. Each section is written once, for every format.
#pragma once

#include "results/report/markup.hpp"
#include "results/report/report.hpp"

namespace rankbench {

/// A document's opening: the verdict with its findings, or the outcome and the decode winner.
void compose_answer(const Report& report, Markup& out);

/// What follows it: figures, tables and the environment.
void compose_evidence(const Report& report, Markup& out);

/// The same sections for a terminal, where the end stays on the screen: the outcome and the decode answer come last.
void compose_summary(const Report& report, Markup& out);

void compose_comparison(const Run& base, const Run& next, const RunComparison& comparison, Markup& out);

/// All of a verdict but its headline. With a report, each finding has the marks of its case's records.
void add_verdict(const Verdict& verdict, const Report* report, Markup& out);

/// What the suites found besides times and rates, in a table for each question that the run can answer.
void add_suite_tables(const Report& report, Markup& out);

/// Each decode comparison's table, notes and answer.
void add_decode(const Report& report, Markup& out);

/// The winners of the decode comparisons, in one table if there are several.
void add_winners_table(const Report& report, Markup& out);

/// The same, but a few comparisons get a banner each.
void add_winners(const Report& report, Markup& out);

}  // namespace rankbench
