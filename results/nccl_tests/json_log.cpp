// The file that nccl-tests writes with -J.
#include <algorithm>

#include "core/secrets.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/nccl_tests/sweep.hpp"
#include "results/json_fields.hpp"

namespace rankbench::nccl_tests {
namespace {

using namespace json_fields;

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

std::string read_quote(const Json& json) { return json.get<std::string>().substr(0, kLongestQuote); }

double read_figure(const Json& json) { return json == "nan" ? NAN : json.get<double>(); }

int64_t read_size(const Json& json) {
  const auto size = convert<int64_t>(json);
  if (size > kLargestSize) throw UsageError(fmt::format("{} is too large", size));
  return size;
}

Timing read_timing(const Json& json) {
  Timing timing{required(json, find(json, "cpu_time") != nullptr ? "cpu_time" : "time", read_figure),
                required(json, "alg_bw", read_figure), required(json, "bus_bw", read_figure)};
  optional(json, "nwrong", timing.error, read_figure);
  return timing;
}

std::array<double, 3> read_iterations(const Json& json) {
  return {required(json, "min_us", read_figure), required(json, "max_us", read_figure),
          required(json, "p99_us", read_figure)};
}

ElementType read_type(const Json& json) {
  if (const auto type = find_element_type(read_quote(json))) return *type;
  throw UsageError(fmt::format("unknown value '{:.40}'", read_quote(json)));
}

std::string read_op(const Json& json) {
  const std::string name = read_quote(json);
  if (const auto op = find_op(name.empty() ? "none" : name)) return *op;
  throw UsageError(fmt::format("unknown value '{:.40}'", name));
}

/// Written as a padded string.
int read_root(const Json& json) {
  const int64_t root = parse_integer(json.is_string() ? read_quote(json) : json.dump()).value_or(-2);
  if (root < -1 || root > INT32_MAX) throw UsageError("it is not a rank");
  return static_cast<int>(root);
}

Row read_row(const Json& json) {
  Row row{{required(json, "size", read_size), required(json, "count", read_size)},
          required(json, "type", read_type),
          required(json, "redop", read_op),
          required(json, "root", read_root)};
  for (const std::string placement : {"out_of_place", "in_place"}) {
    if (find(json, placement.c_str()) == nullptr) break;
    Timing& timing = row.timings.emplace_back(required(json, placement.c_str(), read_timing));
    optional(json, (placement + "_per_iter").c_str(), timing.iteration_min_max_p99, read_iterations);
  }
  return row;
}

RankLine read_device(const Json& json) {
  return {required<int>(json, "group"), required(json, "hostname", read_quote), required<int>(json, "device"),
          required(json, "device_hex", read_quote), required(json, "device_info", read_quote)};
}

void read_config(const Json& json, Sweep& sweep) {
  Settings& settings = sweep.settings;
  settings = {.min_bytes = required<int64_t>(json, "minimum_bytes"),
              .max_bytes = required<int64_t>(json, "maximum_bytes"),
              .iterations = required<int>(json, "iterations"),
              .validation = required<int>(json, "validation") != 0};
  optional(json, "step_bytes", settings.step_bytes);
  optional(json, "step_factor", settings.step_factor);
  const int64_t gpus = int64_t{required<int>(json, "nthreads")} * required<int>(json, "ngpus");
  std::vector<RankLine> processes;
  optional(json, "devices", processes, list_of(read_device));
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
Labels read_nccl_variables(const Json& json) {
  Labels variables;
  for (const std::string& setting : list_of(convert<std::string>)(json)) {
    const size_t equals = setting.find('=');
    if (!setting.starts_with("NCCL_") || equals == std::string::npos) continue;
    variables[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  return without_secrets(std::move(variables));
}

void read_footer(const Json& json, Sweep& sweep) {
  optional(json, "out_of_bounds", sweep.failed_checks, [](const Json& item) { return required<int>(item, "count"); });
  for (const char* key : {"average_bus_bandwidth", "average_bus_bandwidith"}) {
    std::string okay;
    optional(json, key, okay, [](const Json& item) { return required(item, "okay", read_quote); });
    if (okay == "false") sweep.failure = "the average bus bandwidth is below NCCL_TESTS_MIN_BW";
  }
  std::vector<std::string> errors;
  optional(json, "errors", errors, list_of(read_quote));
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
  const Json json = parse_shallow(closed(text));
  Sweep sweep;
  const std::vector<std::string> arguments = required(json, "args", list_of(convert<std::string>));
  if (!arguments.empty()) sweep.program = split(arguments.front(), '/').back().substr(0, kLongestQuote);
  optional(json, "env", sweep.environment, read_nccl_variables);
  if (find(json, "nccl_version") != nullptr)
    sweep.libraries["nccl"] = nccl_version_of(required<int>(json, "nccl_version"));
  if (const Json* config = find(json, "config")) within("config", [&] { read_config(*config, sweep); });
  optional(json, "results", sweep.rows, list_of(read_row));
  if (!sweep.rows.empty() && !sweep.rows.front().timings.empty()) {
    sweep.shows_cpu_time = json.at("results").front().at("out_of_place").contains("cpu_time");
  }
  read_footer(json, sweep);
  return sweep;
}

}  // namespace rankbench::nccl_tests
