// A mixture-of-experts block for one token: the experts with their routing given, each of their stages, and the router.
#include <fmt/format.h>

#include <array>

#include "suites/kernels/moe_workloads.hpp"

namespace rankbench {
namespace {

constexpr Format kQ3K = Format::of<Q3K>();
constexpr Format kMxfp4 = Format::of<Mxfp4>();
constexpr std::array<MoeFormats, 2> kForManySmall{{{kQ3K, kQ3K}, {kQ3K, Format::of<Q4K>()}}};
constexpr std::array<MoeFormats, 3> kForFewLarge{{{kMxfp4, kMxfp4}, {kFp8, kFp8}, {kBf16, kBf16}}};

MoeShape many_small(const Machine& machine) {
  return machine.on_gpus ? MoeShape{256, 8, 2048, 512} : MoeShape{64, 8, 1024, 256};
}
MoeShape few_large(const Machine& machine) {
  return machine.on_gpus ? MoeShape{32, 4, 2880, 2880} : MoeShape{16, 4, 576, 576};
}

Case router_case(MoeShape shape) {
  return {
      .name = fmt::format("moe/router/{}x{}x{}", shape.experts, shape.top_k, shape.hidden),
      .params = {{{"stage", "router"}, {"experts", shape.experts}, {"top_k", shape.top_k}, {"hidden", shape.hidden}}}};
}

/// Both stages, then each alone. Throws UsageError if a format's block does not divide its matrix.
void add_experts(std::vector<Case>& cases, MoeFormats formats, MoeShape shape, bool is_users) {
  const int64_t bytes = shape.experts * (formats.gate_up.matrix_bytes(2L * shape.width, shape.hidden) +
                                         formats.down.matrix_bytes(shape.hidden, shape.width));
  for (const std::string stage : {"experts", "gate-up", "down"}) {
    Case item = router_case(shape);
    item.name = fmt::format("moe/{}-{}/{}x{}x{}x{}{}", formats.gate_up.name(), formats.down.name(), shape.experts,
                            shape.top_k, shape.hidden, shape.width, stage == "experts" ? "" : "/" + stage);
    item.params.values["stage"] = stage;
    item.params.values.insert(
        {{"gate_up_format", formats.gate_up.name()}, {"down_format", formats.down.name()}, {"ff", shape.width}});
    item.in_main_job = stage == "experts";
    item.least_bytes = is_users ? bytes : 0;
    cases.push_back(item);
  }
}

/// A shape and formats that the user named together must fit; where one of them is ours, a misfit is left out.
void add_chosen(std::vector<Case>& cases, const KernelOptions& options, MoeShape shape) {
  const bool both_named = !options.moe_shapes.empty() && !options.moe_formats.empty();
  std::vector<MoeFormats> formats = options.moe_formats;
  if (formats.empty()) {
    formats.assign(kForManySmall.begin(), kForManySmall.end());
    formats.insert(formats.end(), kForFewLarge.begin(), kForFewLarge.end());
  }
  for (const MoeFormats pair : formats) {
    const bool fits = shape.hidden % pair.gate_up.block_cols() == 0 && shape.width % pair.down.block_cols() == 0;
    if (fits || both_named) add_experts(cases, pair, shape, true);
  }
}

class MoeSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "moe"; }
  [[nodiscard]] std::string description() const override {
    return "one token's experts: moe/GATEUP-DOWN/EXPERTSxTOPKxHIDDENxFF[/STAGE]; and its router";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    const KernelOptions& chosen = options.kernels;
    const std::vector<MoeShape> shapes =
        chosen.moe_shapes.empty() ? std::vector{many_small(machine), few_large(machine)} : chosen.moe_shapes;
    std::vector<Case> cases;
    if (chosen.moe_shapes.empty() && chosen.moe_formats.empty()) {
      for (const MoeFormats formats : kForManySmall) add_experts(cases, formats, many_small(machine), false);
      for (const MoeFormats formats : kForFewLarge) add_experts(cases, formats, few_large(machine), false);
    } else {
      for (const MoeShape shape : shapes) add_chosen(cases, chosen, shape);
    }
    for (const MoeShape shape : shapes) cases.push_back(router_case(shape));
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const Params& params = item.params;
    const MoeShape shape{params.small_integer("experts"), params.small_integer("top_k"), params.small_integer("hidden"),
                         params.small_integer("ff")};
    const std::string stage = params.text("stage");
    if (stage == "router") return router_workload(shape, bench);
    const MoeFormats formats{Format::named(params.text("gate_up_format")), Format::named(params.text("down_format"))};
    const MlpStages stages =
        stage == "experts" ? MlpStages::kBoth : (stage == "down" ? MlpStages::kDown : MlpStages::kGateUp);
    return experts_workload(formats, shape, stages, bench);
  }
};

}  // namespace

std::unique_ptr<Suite> moe_suite() { return std::make_unique<MoeSuite>(); }

}  // namespace rankbench
