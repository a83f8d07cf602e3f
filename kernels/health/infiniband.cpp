#include "kernels/health/infiniband.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "core/text.hpp"

namespace rankbench::health {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error))
    entries.push_back(entry->path());
  std::sort(entries.begin(), entries.end());
  return entries;
}

std::string first_line(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  return std::getline(file, line) && !line.empty() ? printable(line) : "unknown";
}

/// The state reads "4: ACTIVE". A port that is not active gives a rate too, which means nothing.
std::string condition_of(const fs::path& port) {
  const std::string state = lower_case(split(first_line(port / "state"), ':').back());
  return state == "active" ? "active at " + first_line(port / "rate") : state;
}

}  // namespace

std::vector<Port> read_ports(const fs::path& sysfs) {
  std::vector<Port> ports;
  for (const fs::path& adapter : entries_of(sysfs / "class/infiniband")) {
    for (const fs::path& port : entries_of(adapter / "ports"))
      ports.push_back({adapter.filename().string() + ":" + port.filename().string(), condition_of(port)});
  }
  return ports;
}

std::string adapters_near(const std::string& bus_id, const fs::path& sysfs) {
  std::error_code absent;
  const fs::path devices = fs::canonical(sysfs / "devices", absent);
  const fs::path gpu = fs::canonical(sysfs / "bus/pci/devices" / (bus_id + ".0"), absent);
  std::map<ptrdiff_t, std::vector<std::string>> by_shared_steps;
  for (const fs::path& adapter : entries_of(sysfs / "class/infiniband")) {
    const fs::path place = fs::canonical(adapter / "device", absent);
    const auto fork = std::mismatch(gpu.begin(), gpu.end(), place.begin(), place.end()).first;
    const ptrdiff_t steps = std::distance(gpu.begin(), fork) - std::distance(devices.begin(), devices.end());
    if (steps > 0) by_shared_steps[steps].push_back(printable(adapter.filename().string()));
  }
  return by_shared_steps.empty() ? "" : join(by_shared_steps.rbegin()->second, ",");
}

std::string count_by_condition(const std::vector<Port>& ports) {
  std::map<std::string, int> counts;
  for (const Port& port : ports) ++counts[port.condition];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [condition, count] : counts) parts.push_back(fmt::format("{} {}", count, condition));
  return parts.empty() ? "none" : join(parts, ", ");
}

}  // namespace rankbench::health
