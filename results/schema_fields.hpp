// What the files that read and write the schema share.
#pragma once

#include "results/json_fields.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

/// Host names and arguments need not be UTF-8, and must not cost us the run. Control characters are escaped.
std::string one_line(const nlohmann::ordered_json& json);

template <class T>
nlohmann::ordered_json or_null(const std::optional<T>& value) {
  return value ? nlohmann::ordered_json(*value) : nlohmann::ordered_json();
}

template <class Enum>
auto one_of(std::vector<Enum> choices) {
  return [choices = std::move(choices)](const nlohmann::json& json) {
    for (const Enum choice : choices) {
      if (json.get<std::string>() == name_of(choice)) return choice;
    }
    throw UsageError(fmt::format("unknown value '{:.40}'", json.get<std::string>()));
  };
}

/// What run.json and a journal's first line share: all but the records.
Run read_run_head(const nlohmann::json& json);

RunInfo read_run_info(const nlohmann::json& json);
Outcome read_outcome(const nlohmann::json& json);
Requirements read_requirements(const nlohmann::json& json);
Verdict read_verdict(const nlohmann::json& json);

}  // namespace rankbench
