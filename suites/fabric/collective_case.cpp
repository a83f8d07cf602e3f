#include "suites/fabric/collective.hpp"

namespace rankbench {

Case collective_case(CollectiveCase wanted, const Machine& machine, Grouping groups, int ranks) {
  const bool is_alone = ranks == 1 || machine.world_size == 1;
  if (ranks == 0) ranks = groups.empty() ? machine.world_size : static_cast<int>(groups.front().size());
  const ElementType type = find_element_type(wanted.type).value();
  const CollectiveSize size = collective_size(wanted.collective, wanted.bytes, type.bytes, ranks);
  wanted.type = type.name;
  wanted.bytes = size.bytes;
  Case item{.name = case_name(wanted),
            .provider = library_name(machine.on_gpus),
            .params = {{{"collective", name_of(wanted.collective)},
                        {"type", wanted.type},
                        {"bytes", size.bytes},
                        {"count", size.count},
                        {"in_place", wanted.in_place}}},
            .team_size = groups.empty() ? machine.world_size : 1,
            .wants_ceiling = false,
            .in_main_job = false};
  if (is_reduction(wanted.collective)) item.params.values["op"] = wanted.op;
  if (has_root(wanted.collective)) item.params.values["root"] = int64_t{wanted.root};
  if (groups.size() > 1) item.params.values["groups"] = std::ssize(groups);
  if (size.bytes == 0) item.skip_reason = "the size rounds down to 0, so there is nothing to send";
  if (is_alone) item.skip_reason = "a collective needs two or more ranks";
  item.groups = std::move(groups);
  return item;
}

CollectiveCase collective_case_of(const Params& params) {
  const std::string op = params.text("op");
  return {find_collective(params.text("collective")).value(),
          params.text("type"),
          params.integer("bytes"),
          op.empty() ? "sum" : op,
          params.small_integer("root"),
          params.values.contains("in_place") && std::get<bool>(params.values.at("in_place"))};
}

void add_rates(Record& record, Collective collective, int ranks) {
  const double rate = algorithm_bandwidth(collective, record.bytes, median(record.samples), ranks);
  record.metrics["algbw"] = rate;
  record.metrics["busbw"] = rate * bus_bandwidth_factor(collective, ranks);
}

}  // namespace rankbench
