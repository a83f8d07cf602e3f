#include "results/nccl_tests/sweep_records.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "core/text.hpp"
#include "results/nccl_tests/naming.hpp"

namespace rankbench::nccl_tests {
namespace {

constexpr int kMostUnknownRanks = 64;

bool is_plausible(double figure) { return figure > 1e-9 && figure < 1e15; }

/// In bytes a second. Two decimals are too few for a small rate, so the time refines it within its rounding.
double rate_of(double printed, double from_time) {
  constexpr double kRounding = 0.00499;
  constexpr double kPreciseEnough = 0.5;
  if (printed != 0 && !is_plausible(printed)) return from_time;
  if (printed >= kPreciseEnough) return std::round(printed * 1e9);
  return std::clamp(from_time, (printed - kRounding) * 1e9, (printed + kRounding) * 1e9);
}

/// What nccl-tests allowed for each addition while it printed the largest error.
double old_tolerance(const ElementType& type) {
  if (type.name == "f16" || type.name == "bf16") return 1e-2;
  if (type.name == "f32") return 1e-5;
  return type.name == "f64" ? 1e-12 : 0;
}

class Converter {
 public:
  Converter(const Sweep& sweep, Collective collective)
      : sweep_(sweep),
        collective_(collective),
        ranks_(ranks_in_first_group(sweep)),
        bus_factor_(bus_factor_of(sweep, collective)) {}

  [[nodiscard]] Record of_timing(const Row& row, bool in_place) const {
    const Timing& timing = row.timings.at(in_place ? 1 : 0);
    Record record = named_for(row, in_place);
    if (const std::string fault = fault_in(row, timing); !fault.empty()) {
      return untimed(std::move(record), Status::kWrong, fmt::format("{} ({})", fault, sweep_.source));
    }
    if (row.size.bytes == 0) {
      return untimed(std::move(record), Status::kSkipped, "nccl-tests rounded the size down to 0, so nothing was sent");
    }
    const double rated_bytes = algorithm_bandwidth(collective_, row.size.bytes, 1, ranks_);
    const double seconds = sweep_.shows_cpu_time ? rated_bytes / (timing.algbw * 1e9) : timing.microseconds / 1e6;
    if (std::isnan(timing.microseconds)) return untimed(std::move(record), Status::kSkipped, "the log has no time");
    if (!is_plausible(seconds)) {
      return untimed(std::move(record), Status::kSkipped,
                     sweep_.shows_cpu_time ? "the log has only the CPU time of -C" : "the log's time is not above 0");
    }
    record.launches_per_sample = sweep_.settings.iterations;
    record.samples = {seconds};
    record.seconds = summarize(record.samples);
    record.check = is_checked(timing) ? Check{"nccl-tests"} : Check{"none", NAN};
    const double algbw = rated_bytes / seconds;
    record.metrics = {{"algbw", rate_of(timing.algbw, algbw)}, {"busbw", rate_of(timing.busbw, algbw * bus_factor_)}};
    if (const auto& microseconds = timing.iteration_min_max_p99) {
      const auto [min, max, p99] = *microseconds;
      record.metrics.insert({{"iteration_min_seconds", min / 1e6},
                             {"iteration_max_seconds", max / 1e6},
                             {"iteration_p99_seconds", p99 / 1e6}});
    }
    return record;
  }

  [[nodiscard]] Record of_whole_sweep(Status status, const std::string& cause, const Sweep* model) const {
    const Sweep* example = sweep_.rows.empty() ? model : &sweep_;
    Row row = example != nullptr ? example->rows.back() : Row{.type = *find_element_type("f32")};
    // A run that stopped before its table did not get to print its memory limit either.
    const bool borrows_limit = model != nullptr && sweep_.rows.empty() && !sweep_.reduced_max_bytes;
    const int64_t request = last_request(sweep_.settings, (borrows_limit ? *model : sweep_).reduced_max_bytes);
    const bool reached_it = !sweep_.rows.empty() && (sweep_.failed_checks || request < row.size.bytes);
    if (!reached_it) row.size = collective_size(collective_, request, row.type.bytes, ranks_);
    return untimed(named_for(row, false), status, fmt::format("{} ({})", cause, locate(sweep_)));
  }

 private:
  [[nodiscard]] Record named_for(const Row& row, bool in_place) const {
    const CollectiveCase item{collective_,           std::string(row.type.name),
                              row.size.bytes,        row.op == "none" ? "sum" : row.op,
                              std::max(row.root, 0), in_place};
    Record record{.name = case_name(item),
                  .suite = "collective",
                  .provider = sweep_.ranks.front().is_cpu() ? "mpi" : "nccl",
                  .params = {{{"collective", name_of(collective_)},
                              {"type", item.type},
                              {"bytes", item.bytes},
                              {"count", row.size.count},
                              {"in_place", in_place},
                              {"source", sweep_.source}}},
                  .basis = Basis::kImported,
                  .bytes = item.bytes};
    if (is_reduction(collective_)) record.params.values["op"] = item.op;
    if (has_root(collective_)) record.params.values["root"] = int64_t{item.root};
    return record;
  }

  static Record untimed(Record record, Status status, std::string reason) {
    record.status = status;
    record.reason = std::move(reason);
    return record;
  }

  [[nodiscard]] bool is_checked(const Timing& timing) const { return sweep_.settings.validation && timing.error; }

  [[nodiscard]] std::string fault_in(const Row& row, const Timing& timing) const {
    if (!timing.error || *timing.error == 0) return "";
    if (!sweep_.shows_largest_error) return fmt::format("nccl-tests' #wrong is {:g}", *timing.error);
    // The error is printed with one digit, so where the footer has a verdict on all rows, that counts.
    const int additions = (sweep_.has_unknown_ranks() ? kMostUnknownRanks : ranks_) - 1;
    const bool tolerated = sweep_.failed_checks == 0 || *timing.error <= old_tolerance(row.type) * additions;
    return tolerated && std::isfinite(*timing.error) ? "" : fmt::format("nccl-tests' error is {:g}", *timing.error);
  }

  const Sweep& sweep_;
  Collective collective_;
  int ranks_;
  double bus_factor_;
};

/// Empty if the sweep ran to its end. `omission_in` knows the causes that are the log's by their words.
std::string why_it_failed(const Sweep& sweep) {
  if (!sweep.failure.empty()) return sweep.failure;
  if (!sweep.failed_checks && !sweep.complaint.empty()) return sweep.complaint;
  if (!sweep.rank_gap.empty()) return sweep.rank_gap;
  if (!sweep.damage.empty()) return sweep.damage;
  if (sweep.failed_checks) return sweep.rows.empty() ? "the run ended without a row" : "";
  return fmt::format("the run stops after {}, with no footer and no error message", counted(sweep.rows.size(), "row"));
}

}  // namespace

Omission omission_in(const Record& record) {
  static const std::regex kRanks(R"(^(line \d+ has rank \d+ where|the rank on line \d+ is cut short))");
  static const std::regex kRows(
      R"(^(the run stops after [1-9]|the row on line \d+ is cut short|line \d+ cannot be read|a result lacks its))");
  if (record.basis != Basis::kImported || record.status != Status::kError) return Omission::kNone;
  const std::string start = record.reason.substr(0, kLongestQuote);
  if (std::regex_search(start, kRanks)) return Omission::kRanks;
  return std::regex_search(start, kRows) ? Omission::kRows : Omission::kNone;
}

std::vector<Record> records_of(const Sweep& sweep, Collective collective, const Sweep* model) {
  const Converter converter(sweep, collective);
  std::vector<Record> records;
  for (const Row& row : sweep.rows) {
    for (size_t half = 0; half < row.timings.size(); ++half) records.push_back(converter.of_timing(row, half == 1));
  }
  const auto is_wrong = [](const Record& record) { return record.status == Status::kWrong; };
  if (sweep.failed_checks.value_or(0) != 0 && std::none_of(records.begin(), records.end(), is_wrong)) {
    const std::string cause = fmt::format("the footer has {} out of bounds, in rows unknown", *sweep.failed_checks);
    records.push_back(converter.of_whole_sweep(Status::kWrong, cause, model));
  } else if (const std::string cause = why_it_failed(sweep); !cause.empty()) {
    records.push_back(converter.of_whole_sweep(Status::kError, cause, model));
  }
  return records;
}

}  // namespace rankbench::nccl_tests
