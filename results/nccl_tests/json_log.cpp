// The file that nccl-tests writes with -J.
#include <algorithm>

#include "core/json.hpp"
#include "core/secrets.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/nccl_tests/sweep.hpp"

namespace rankbench::nccl_tests {
namespace {

using json::find;
using json::list_of;
using json::optional;
using json::required;
using json::within;

constexpr size_t kLargestJson = 64 * kMiB;
constexpr int64_t kMostGpusInProcess = 64;
constexpr size_t kMostRanks = 500'000;

/// A run that is killed leaves its file open. This drops what follows the last whole object or list, and closes the
/// rest.
std::string closed(std::string_view text) {
  constexpr size_t kDeepest = 32;
  std::string closers;
  std::string closers_at_cut;
  size_t cut = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && closers.size() <= kDeepest; ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == '{' || letter == '[') closers.insert(closers.begin(), letter == '{' ? '}' : ']');
    if ((letter != '}' && letter != ']') || closers.empty()) continue;
    closers.erase(0, 1);
    closers_at_cut = closers;
    cut = i + 1;
  }
  if (closers_at_cut.empty() || closers.size() > kDeepest) return std::string(text);
  return std::string(text.substr(0, cut)) + closers_at_cut;
}

bool is_text(const json::Value& value) { return json::type_of(value) == json::Type::kString; }

std::string read_quote(const json::Value& value) { return std::string(json::text_of(value).substr(0, kLongestQuote)); }

double read_figure(const json::Value& value) {
  return is_text(value) && json::text_of(value) == "nan" ? NAN : json::number_of(value);
}

int64_t read_size(const json::Value& value) {
  const auto size = json::read<int64_t>(value);
  if (size > kLargestSize) throw UsageError(fmt::format("{} is too large", size));
  return size;
}

Timing read_timing(const json::Value& value) {
  Timing timing{required(value, find(value, "cpu_time") != nullptr ? "cpu_time" : "time", read_figure),
                required(value, "alg_bw", read_figure), required(value, "bus_bw", read_figure)};
  optional(value, "nwrong", timing.error, read_figure);
  return timing;
}

std::array<double, 3> read_iterations(const json::Value& value) {
  return {required(value, "min_us", read_figure), required(value, "max_us", read_figure),
          required(value, "p99_us", read_figure)};
}

ElementType read_type(const json::Value& value) {
  if (const auto type = find_element_type(read_quote(value))) return *type;
  throw UsageError(fmt::format("unknown value '{:.40}'", read_quote(value)));
}

std::string read_op(const json::Value& value) {
  const std::string name = read_quote(value);
  if (const auto op = find_op(name.empty() ? "none" : name)) return *op;
  throw UsageError(fmt::format("unknown value '{:.40}'", name));
}

/// Written as a padded string.
int read_root(const json::Value& value) {
  const int64_t root = parse_integer(is_text(value) ? read_quote(value) : json::dump(value)).value_or(-2);
  if (root < -1 || root > INT32_MAX) throw UsageError("it is not a rank");
  return static_cast<int>(root);
}

Row read_row(const json::Value& value) {
  Row row{{required(value, "size", read_size), required(value, "count", read_size)},
          required(value, "type", read_type),
          required(value, "redop", read_op),
          required(value, "root", read_root)};
  for (const std::string placement : {"out_of_place", "in_place"}) {
    if (find(value, placement) == nullptr) break;
    Timing& timing = row.timings.emplace_back(required(value, placement, read_timing));
    optional(value, placement + "_per_iter", timing.iteration_min_max_p99, read_iterations);
  }
  return row;
}

RankLine read_device(const json::Value& value) {
  return {required<int>(value, "group"), required(value, "hostname", read_quote), required<int>(value, "device"),
          required(value, "device_hex", read_quote), required(value, "device_info", read_quote)};
}

void read_config(const json::Value& value, Sweep& sweep) {
  Settings& settings = sweep.settings;
  settings = {.min_bytes = required<int64_t>(value, "minimum_bytes"),
              .max_bytes = required<int64_t>(value, "maximum_bytes"),
              .iterations = required<int>(value, "iterations"),
              .validation = required<int>(value, "validation") != 0};
  optional(value, "step_bytes", settings.step_bytes);
  optional(value, "step_factor", settings.step_factor);
  const int64_t gpus = int64_t{required<int>(value, "nthreads")} * required<int>(value, "ngpus");
  std::vector<RankLine> processes;
  optional(value, "devices", processes, list_of(read_device));
  if (gpus > kMostGpusInProcess || processes.size() * gpus > kMostRanks) {
    throw UsageError(
        fmt::format("it is over the limit of {} GPUs a process or {} ranks", kMostGpusInProcess, kMostRanks));
  }
  // Only each process's first GPU is listed. It drives those that follow it too.
  for (RankLine& rank : processes) {
    for (int gpu = 0; gpu < gpus && rank.device < INT32_MAX; ++gpu, ++rank.device) {
      sweep.ranks.push_back(rank);
      rank.bus_id.clear();
    }
  }
}

/// The file holds the whole environment, secrets included.
Labels read_nccl_variables(const json::Value& value) {
  Labels variables;
  for (const std::string& setting : json::read<std::vector<std::string>>(value)) {
    const size_t equals = setting.find('=');
    if (!setting.starts_with("NCCL_") || equals == std::string::npos) continue;
    variables[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  return without_secrets(std::move(variables));
}

void read_footer(const json::Value& value, Sweep& sweep) {
  optional(value, "out_of_bounds", sweep.failed_checks,
           [](const json::Value& item) { return required<int>(item, "count"); });
  for (const char* key : {"average_bus_bandwidth", "average_bus_bandwidith"}) {
    std::string okay;
    optional(value, key, okay, [](const json::Value& item) { return required(item, "okay", read_quote); });
    if (okay == "false") sweep.failure = "the average bus bandwidth is below NCCL_TESTS_MIN_BW";
  }
  std::vector<std::string> errors;
  optional(value, "errors", errors, list_of(read_quote));
  if (!errors.empty()) sweep.complaint = hide_secrets(errors.front());
  const auto is_cut = [](const Row& row) { return row.timings.size() < 2; };
  if (sweep.failed_checks && std::any_of(sweep.rows.begin(), sweep.rows.end(), is_cut)) {
    sweep.damage = "a result lacks its out_of_place or in_place figures";
  }
}

}  // namespace

std::optional<Sweep> read_json_log(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || text[first] != '{') return std::nullopt;
  const auto has = [&](std::string_view key) { return text.find(key) != std::string_view::npos; };
  if (!has(R"("args")") || !(has(R"("nccl_version")") || (has(R"("start_time")") && has(R"("env")"))))
    return std::nullopt;
  if (text.size() > kLargestJson) throw UsageError(fmt::format("it is over the limit of {} MiB", kLargestJson / kMiB));
  const json::Document document = json::parse(closed(text));
  const json::Value& value = *document;
  Sweep sweep;
  const auto arguments = required<std::vector<std::string>>(value, "args");
  if (!arguments.empty()) sweep.program = split(arguments.front(), '/').back().substr(0, kLongestQuote);
  optional(value, "env", sweep.environment, read_nccl_variables);
  if (find(value, "nccl_version") != nullptr)
    sweep.libraries["nccl"] = nccl_version_of(required<int>(value, "nccl_version"));
  if (const json::Value* config = find(value, "config")) within("config", [&] { read_config(*config, sweep); });
  optional(value, "results", sweep.rows, list_of(read_row));
  if (!sweep.rows.empty() && !sweep.rows.front().timings.empty()) {
    sweep.shows_cpu_time =
        json::contains(*find(*json::items_of(*find(value, "results")).front(), "out_of_place"), "cpu_time");
  }
  read_footer(value, sweep);
  return sweep;
}

}  // namespace rankbench::nccl_tests
