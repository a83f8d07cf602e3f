#pragma once

#include <functional>
#include <utility>
#include <vector>

namespace rankbench {

/// Enqueues prepared work and does nothing else. The memory it names must outlive it.
using Launch = std::function<void()>;

inline Launch in_sequence(std::vector<Launch> launches) {
  return [launches = std::move(launches)] {
    for (const Launch& launch : launches) launch();
  };
}

}  // namespace rankbench
