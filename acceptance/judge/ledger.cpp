#include "acceptance/judge/ledger.hpp"

#include <algorithm>

#include "acceptance/case_names.hpp"
#include "acceptance/judge/hardware.hpp"
#include "results/nccl_tests/sweep_records.hpp"

namespace rankbench::acceptance {

bool is_beyond_hardware(const Record& record, const DeviceInfo& device) {
  constexpr double kMostUsable = 0.95;  // of the memory; CUDA takes the rest
  if (record.status != Status::kSkipped || !device.is_gpu()) return false;
  const auto says = [&](std::string_view words) { return record.reason.find(words) != std::string::npos; };
  return says("compute capability") || (says("no peer access") && !is_sxm(device)) ||
         (device.memory_bytes > 0 && static_cast<double>(record.params.integer("bytes_needed")) >
                                         kMostUsable * static_cast<double>(device.memory_bytes));
}

std::string Ledger::why_undone(const Record& record) const {
  if (record.status == Status::kSkipped)
    return is_beyond_hardware(record, fleet_[record.ranks.front()].device) ? "" : "was skipped: " + record.reason;
  if (nccl_tests::omission_in(record) != nccl_tests::Omission::kNone)
    return "is not whole in its log: " + record.reason;
  if (record.status == Status::kError && record.ranks.size() == 1) return "ended in an error: " + record.reason;
  if (record.status != Status::kOk) return "";
  if (record.basis == Basis::kShared) return "was checked but not timed, since ranks shared a GPU";
  return record.basis == Basis::kProjected ? "was projected, not measured" : "";
}

Ledger::Ledger(const std::vector<Record>& records, const Fleet& fleet) : fleet_(fleet) {
  for (const Record& record : records) {
    if (!is_evidence(record)) continue;
    auto& by_ranks = records_[record.name];
    const auto enter = [&](const Ranks& ranks) {
      const Record*& entry = by_ranks[ranks];
      if (entry == nullptr || why_undone(*entry).empty()) entry = &record;
    };
    if (is_fabric(record.name)) {
      enter(joined({record.ranks}));
    } else {
      for (const int rank : record.ranks) enter({rank});
    }
  }
}

const Record* Ledger::find(const RequiredCase& item, const Ranks& group) const {
  const auto of_case = records_.find(item.name);
  if (of_case == records_.end()) return nullptr;
  const auto& by_ranks = of_case->second;
  const auto at = [&](const Ranks& ranks) {
    const auto found = by_ranks.find(ranks);
    return found != by_ranks.end() ? found->second : nullptr;
  };
  if (is_fabric(item.name) && item.scope == Scope::kJob) {
    // The job may have lost a bad node since.
    const auto found =
        std::ranges::find_if(by_ranks, [&](const auto& entry) { return std::ranges::includes(entry.first, group); });
    return found != by_ranks.end() ? found->second : nullptr;
  }
  if (is_fabric(item.name)) return at(group);
  const Record* speaker = nullptr;
  for (const int rank : group) {
    const Record* record = at({rank});
    if (record == nullptr) return nullptr;
    if (speaker == nullptr || why_undone(*speaker).empty()) speaker = record;
  }
  return speaker;
}

}  // namespace rankbench::acceptance
