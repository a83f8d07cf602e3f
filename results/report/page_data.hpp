// What the page's script draws from; page/data.js describes it.
#pragma once

#include "results/report/report.hpp"

namespace rankbench {

/// JSON that is safe inside a <script> element.
std::string page_data(const Report& report);

/// A quantity over time, among the ranks of one soak. A stretch in which nothing was read is NaN.
struct Trace {
  const char* title;
  const char* unit;
  double step = 0;  // seconds
  std::vector<double> least;
  std::vector<double> median;
  std::vector<double> greatest;
  std::vector<double> of_slowest;
};

struct SoakTraces {
  const Record* slowest = nullptr;
  std::vector<Trace> traces;
};

/// Of the first attempts, since a retest is shorter.
SoakTraces trace_soak(const CaseRecords& records);

}  // namespace rankbench
