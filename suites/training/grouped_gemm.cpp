// The GEMMs of the experts on one GPU, with equal or very unequal numbers of tokens.
#include <fmt/format.h>

#include <algorithm>

#include "suites/training/choices.hpp"
#include "suites/training/matmul_workload.hpp"

namespace rankbench {
namespace {

struct Experts {
  int count;
  GemmShape each;  // M is the mean
};

struct ExpertModel {
  std::vector<int> counts;  // at expert-parallel degrees 32, 16 and 8
  MatrixShape gate_up;
  MatrixShape down;
};

std::vector<Experts> every_shape() {
  const std::vector<ExpertModel> models{{{2, 4, 8}, {2816, 2048}, {2048, 1408}},    // DeepSeek-V2-Lite
                                        {{5, 10, 20}, {3072, 5120}, {5120, 1536}},  // DeepSeek-V2
                                        {{8, 16, 32}, {4096, 7168}, {7168, 2048}},  // DeepSeek-V3
                                        {{1}, {32768, 8192}, {8192, 16384}},        // Grok-2
                                        {{4, 8, 16}, {3072, 4096}, {4096, 1536}}};  // Qwen3-235B
  std::vector<Experts> shapes;
  for (const ExpertModel& model : models) {
    for (const int count : model.counts) {
      for (const int tokens : {512, 1024, 2048, 4096}) {
        for (const MatrixShape weights : {model.gate_up, model.down})
          shapes.push_back({count, {tokens, weights.rows, weights.cols}});
      }
    }
  }
  return shapes;
}

/// Zipf's law, in the steps of 16 that FP8 needs. The busiest expert takes what rounding leaves over.
std::vector<int> uneven_tokens(int experts, int mean) {
  constexpr int kStep = 16;
  double harmonic = 0;
  for (int place = 1; place <= experts; ++place) harmonic += 1.0 / place;
  std::vector<int> tokens{experts * mean};
  for (int place = 2; place <= experts; ++place) {
    tokens.push_back(std::max(kStep, static_cast<int>(experts * mean / (harmonic * place)) / kStep * kStep));
    tokens.front() -= tokens.back();
  }
  std::rotate(tokens.begin(), tokens.begin() + experts / 2, tokens.end());
  return tokens;
}

void add_cases(std::vector<Case>& cases, const Experts& experts, const std::vector<Recipe>& recipes,
               const Machine& machine) {
  const auto [m, n, k] = experts.each;
  for (const Recipe& recipe : recipes) {
    for (const std::string load : {"balanced", "uneven"}) {
      if (load == "uneven" && experts.count == 1) continue;
      for (const char* pass : kPasses) {
        cases.push_back({.name = fmt::format("grouped_gemm/{}/{}x{}x{}x{}{}{}", recipe.name, experts.count, m, n, k,
                                             load == "uneven" ? "/uneven" : "", pass_suffix(pass)),
                         .provider = gemm_provider(machine),
                         .params = {{{"format", recipe.name},
                                     {"experts", experts.count},
                                     {"m", m},
                                     {"n", n},
                                     {"k", k},
                                     {"load", load},
                                     {"pass", pass}}},
                         .wants_ceiling = false,
                         .in_main_job = false});
      }
    }
  }
}

class GroupedGemmSuite final : public PrecisionSuite {
 public:
  [[nodiscard]] std::string name() const override { return "grouped_gemm"; }
  [[nodiscard]] std::string description() const override {
    return "experts' GEMMs: grouped_gemm/RECIPE/EXPERTSxMxNxK[/uneven][/dgrad|/wgrad]";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    const KernelOptions& chosen = options.kernels;
    const Recipe by_block = Recipe::named("fp8-block");
    const std::vector<Recipe> three = chosen_recipes(chosen, {kPlainBf16, kPlainFp8, by_block});
    std::vector<Case> cases;
    if (chosen.all_shapes) {
      for (const Experts& experts : every_shape()) add_cases(cases, experts, three, machine);
    } else if (machine.on_gpus) {
      add_cases(cases, {8, {512, 2816, 2048}}, chosen_recipes(chosen, {kPlainBf16, kPlainFp8}), machine);
      add_cases(cases, {8, {2048, 7168, 2048}}, chosen_recipes(chosen, {by_block}), machine);
    } else {
      add_cases(cases, {4, {64, 176, 256}}, three, machine);
    }
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const Params& params = item.params;
    const int experts = params.small_integer("experts");
    const int mean = params.small_integer("m");
    MatmulJob job{.grouped = true};
    for (const int tokens :
         params.text("load") == "uneven" ? uneven_tokens(experts, mean) : std::vector(experts, mean)) {
      job.groups.push_back(matmul_of_pass(Recipe::named(params.text("format")),
                                          {tokens, params.small_integer("n"), params.small_integer("k")},
                                          params.text("pass")));
    }
    return matmul_workload(std::move(job), bench);
  }
};

}  // namespace

std::unique_ptr<Suite> grouped_gemm_suite() { return std::make_unique<GroupedGemmSuite>(); }

}  // namespace rankbench
