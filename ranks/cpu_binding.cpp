#include "ranks/cpu_binding.hpp"

#include <hwloc.h>

#include <algorithm>
#include <memory>

namespace rankbench {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap bitmap_of(const Processors& processors) {
  Bitmap bitmap(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (const int processor : processors) hwloc_bitmap_set(bitmap.get(), processor);
  return bitmap;
}

Processors processors_of(hwloc_const_bitmap_t bitmap) {
  Processors processors;
  for (int i = hwloc_bitmap_first(bitmap); i >= 0; i = hwloc_bitmap_next(bitmap, i)) processors.push_back(i);
  return processors;
}

bool holds(const Processors& whole, const Processors& part) {
  return std::includes(whole.begin(), whole.end(), part.begin(), part.end());
}

}  // namespace

std::string format_processors(const Processors& processors) {
  char* text = nullptr;
  if (hwloc_bitmap_list_asprintf(&text, bitmap_of(processors).get()) < 0) return "";
  return std::unique_ptr<char, decltype(&std::free)>(text, std::free).get();
}

Processors parse_processors(const std::string& text) {
  const Bitmap bitmap = bitmap_of({});
  const bool finite =
      hwloc_bitmap_list_sscanf(bitmap.get(), text.c_str()) == 0 && hwloc_bitmap_weight(bitmap.get()) >= 0;
  return finite ? processors_of(bitmap.get()) : Processors{};
}

Processors choose_processors(const Processors& mask, const Processors& granted, const Processors& near_gpu) {
  Processors both;
  std::set_intersection(mask.begin(), mask.end(), near_gpu.begin(), near_gpu.end(), std::back_inserter(both));
  return holds(mask, granted) && !both.empty() ? both : mask;
}

bool Binding::is_far() const { return !near_gpu.empty() && !holds(near_gpu, mask); }

Binding bind_near(const std::string& pci_address, const Processors& mask) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return {mask};
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // Or a GPU whose processors are all outside the job's cgroup would seem to be near the rest.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(topology) != 0) return {mask};
  hwloc_obj_t gpu = hwloc_get_pcidev_by_busidstring(topology, pci_address.c_str());
  if (gpu == nullptr) return {mask};

  Binding binding{mask, processors_of(hwloc_get_non_io_ancestor_obj(topology, gpu)->cpuset)};
  const Processors chosen =
      choose_processors(mask, processors_of(hwloc_topology_get_allowed_cpuset(topology)), binding.near_gpu);
  if (chosen != mask && hwloc_set_cpubind(topology, bitmap_of(chosen).get(), HWLOC_CPUBIND_PROCESS) == 0) {
    binding.mask = chosen;
  }
  return binding;
}

}  // namespace rankbench
