#include "acceptance/criteria.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "acceptance/case_names.hpp"
#include "acceptance/shipped.hpp"
#include "core/text.hpp"

namespace rankbench::acceptance {
namespace {

constexpr int kMostRanks = 1 << 20;

void read_quantity(const Setting& table, const std::string& key, Dimension dimension, double& target) {
  if (const Setting* value = table.find(key)) target = value->quantity(dimension);
}

void read_levels(const Setting* table, Dimension dimension, Levels& levels, std::vector<std::string> other_keys = {}) {
  if (table == nullptr) return;
  other_keys.insert(other_keys.begin(), {"warn", "fail"});
  table->allow_only(other_keys);
  read_quantity(*table, "warn", dimension, levels.warn);
  read_quantity(*table, "fail", dimension, levels.fail);
  if (levels.warn <= levels.fail) return;
  if (const Setting* warn = table->find("warn")) warn->refuse("'warn' is beyond 'fail', so it would never warn");
  levels.warn = levels.fail;
}

/// Collectives come in any size, so only their form can be checked.
bool names_a_collective(const std::string& pattern) {
  const std::vector<std::string> pieces = split(pattern, '/');
  if (pieces.size() < 2 || (pieces.size() < 4 && !pattern.ends_with('*'))) return false;
  const auto fits = [&](size_t place, std::string_view name) {
    return place >= pieces.size() || matches(pieces[place], std::string(name));
  };
  return std::ranges::any_of(kCollectives, [&](Collective collective) { return fits(1, name_of(collective)); }) &&
         std::ranges::any_of(kElementTypes, [&](const ElementType& type) { return fits(2, type.name); }) &&
         (pieces.size() < 4 || pieces[3].find_first_not_of("0123456789*") == std::string::npos);
}

void refuse_unknown_case(const Setting& setting, const std::vector<std::string>& known_cases) {
  const std::string pattern = lower_case(setting.text());
  const bool known = std::ranges::any_of(known_cases, [&](const std::string& name) {
    return suite_of(name) == suite_of(pattern) && matches(pattern, name);
  });
  if (known || (is_collective(pattern) && names_a_collective(pattern))) return;
  setting.refuse(
      fmt::format("unknown case '{:.80}'; `rankbench list` shows the cases, and after the suite's name * "
                  "stands for any text",
                  setting.text()));
}

Floor read_floor(const Setting& table) {
  table.allow_only({"case", "warn", "fail", "gpu", "nodes", "ranks", "least_size", "source"});
  Floor floor{.name = lower_case(table.at("case").text())};
  if (const Setting* gpu = table.find("gpu")) floor.gpu = gpu->text();
  if (const Setting* nodes = table.find("nodes")) floor.nodes = nodes->integer(1, kMostRanks);
  if (const Setting* ranks = table.find("ranks")) floor.ranks = ranks->integer(1, kMostRanks);
  if (const Setting* size = table.find("least_size"))
    floor.least_bytes = std::llround(size->quantity(Dimension::kSize));
  if (const Setting* source = table.find("source")) floor.source = source->text();
  read_quantity(table, "warn", rate_dimension(floor.name), floor.rate.warn);
  read_quantity(table, "fail", rate_dimension(floor.name), floor.rate.fail);
  const Setting* warn = table.find("warn");
  if (warn == nullptr && table.find("fail") == nullptr) table.refuse("a floor needs 'warn', 'fail' or both");
  if (warn != nullptr && floor.rate.warn < floor.rate.fail)
    warn->refuse("'warn' is under 'fail', so it would never warn");
  return floor;
}

void read_all_levels(const Setting& file, Criteria& criteria) {
  file.allow_only({"peers", "baseline", "fleet", "slowdown", "floor"});
  read_levels(file.find("peers"), Dimension::kFraction, criteria.peers, {"shortest", "cpu_noise"});
  read_levels(file.find("baseline"), Dimension::kFraction, criteria.baseline);
  read_levels(file.find("fleet"), Dimension::kFraction, criteria.fleet);
  read_levels(file.find("slowdown"), Dimension::kTime, criteria.slowdown);
  if (const Setting* peers = file.find("peers")) {
    read_quantity(*peers, "shortest", Dimension::kTime, criteria.shortest);
    read_quantity(*peers, "cpu_noise", Dimension::kFraction, criteria.cpu_noise);
  }
}

}  // namespace

const Floor* Criteria::floor_for(const DeviceInfo& device, const std::string& name, int nodes, int ranks,
                                 int64_t bytes) const {
  if (device.is_mig_slice()) return nullptr;
  const auto found = std::ranges::find_if(floors, [&](const Floor& floor) {
    return (floor.nodes == 0 || floor.nodes == nodes) && (floor.ranks == 0 || floor.ranks == ranks) &&
           bytes >= floor.least_bytes && matches(floor.gpu, device.name) && matches(floor.name, name);
  });
  return found != floors.end() ? &*found : nullptr;
}

Criteria shipped_criteria() {
  const Setting file = Setting::parse({"the shipped criteria", std::string(shipped_files().at("criteria.toml"))});
  Criteria criteria;
  read_all_levels(file, criteria);
  for (const Setting& table : file.at("floor").list()) criteria.floors.emplace_back(read_floor(table)).shipped = true;
  return criteria;
}

Criteria read_criteria(const SettingsFile& file, const std::vector<std::string>& known_cases) {
  const Setting settings = Setting::parse(file);
  Criteria criteria = shipped_criteria();
  criteria.file = file;
  read_all_levels(settings, criteria);
  if (const Setting* tables = settings.find("floor")) {
    std::vector<Floor> floors;
    for (const Setting& table : tables->list()) {
      if (const Setting* name = table.find("case")) refuse_unknown_case(*name, known_cases);
      Floor& floor = floors.emplace_back(read_floor(table));
      if (floor.source.empty()) floor.source = file.name;
    }
    criteria.floors.insert(criteria.floors.begin(), floors.begin(), floors.end());
  }
  return criteria;
}

}  // namespace rankbench::acceptance
