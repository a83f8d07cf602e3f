// Keeping a rank on the processors near its GPU.
#pragma once

#include <string>
#include <vector>

namespace rankbench {

using Processors = std::vector<int>;  // in order

/// "0-15,32", as taskset writes it.
std::string format_processors(const Processors& processors);
Processors parse_processors(const std::string& text);

/// The mask to take. A launcher that narrowed it, from the `granted` that the rank could have, has the last word.
Processors choose_processors(const Processors& mask, const Processors& granted, const Processors& near_gpu);

struct Binding {
  Processors mask;      // afterwards
  Processors near_gpu;  // empty if unknown

  [[nodiscard]] bool is_far() const;
};

/// Binds all threads of this process. `pci_address` is as in "0000:1b:00.0".
Binding bind_near(const std::string& pci_address, const Processors& mask);

}  // namespace rankbench
