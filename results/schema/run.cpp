#include "results/schema/run.hpp"

#include <algorithm>

namespace rankbench {

bool Run::is_imported() const { return std::ranges::count(results, Basis::kImported, &Record::basis) > 0; }

Outcome outcome_of(const std::vector<Record>& results, bool complete) {
  const auto any = [&](Status status) {
    return std::any_of(results.begin(), results.end(), [&](const Record& record) { return record.status == status; });
  };
  if (any(Status::kWrong)) return Outcome::kFail;
  return complete && !any(Status::kError) && any(Status::kOk) ? Outcome::kPass : Outcome::kIncomplete;
}

}  // namespace rankbench
