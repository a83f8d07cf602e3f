#pragma once

#include <functional>
#include <memory>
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

/// The launch, as an owner of memory that it uses.
inline Launch keeping(std::shared_ptr<void> memory, Launch launch) {
  return [memory = std::move(memory), launch = std::move(launch)] { launch(); };
}

}  // namespace rankbench
