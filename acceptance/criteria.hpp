// The levels at which a result warns and fails.
#pragma once

#include "acceptance/settings.hpp"
#include "results/rank_info.hpp"

namespace rankbench::acceptance {

struct Levels {
  double warn = 0;
  double fail = 0;
};

struct Floor {
  std::string gpu = "*";  // patterns for the device's name and the case's
  std::string name;
  int nodes = 0;  // of the group; 0 for any
  int ranks = 0;
  int64_t least_bytes = 0;
  Levels rate;  // 0 where there is none
  std::string source;
  bool shipped = false;
};

struct Criteria {
  SettingsFile file;  // the user's, if any
  Levels peers;       // fractions under the reference, as are the next two
  Levels baseline;
  Levels fleet;
  Levels slowdown;       // seconds
  double shortest = 0;   // seconds a launch; shorter cases are not compared
  double cpu_noise = 0;  // the least shortfall that means something on a CPU
  std::vector<Floor> floors;

  /// The first that applies.
  [[nodiscard]] const Floor* floor_for(const DeviceInfo& device, const std::string& name, int nodes, int ranks,
                                       int64_t bytes) const;
};

Criteria shipped_criteria();

/// The shipped criteria with the file's levels in their place and its floors ahead of theirs. A floor's case must be a
/// collective or among `known_cases`.
Criteria read_criteria(const SettingsFile& file, const std::vector<std::string>& known_cases);

}  // namespace rankbench::acceptance
