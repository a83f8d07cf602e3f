// One layer's attention, by the decode engine's own operation: a prompt, or one more token after a context.
#include "suites/kernels/attention_problem.hpp"
#include "suites/runner/replay.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {
namespace {

struct Heads {
  int queries;
  int kv;
  int dim;
};

constexpr Heads kPlain{8, 8, 64};
constexpr Heads kLlama8b{32, 8, 128};  // and Qwen3 8B's
constexpr Heads kGptOss{64, 8, 64};
constexpr Heads kLlama1b{32, 8, 64};
constexpr Heads kLlama70b{64, 8, 128};
constexpr Heads kQwen30b{32, 4, 128};

using Sizes = std::vector<int>;

void add_cases(std::vector<Case>& cases, bool decodes, Heads heads, const Sizes& batches, const Sizes& contexts) {
  const char* phase = decodes ? "decode" : "prefill";
  for (const int batch : batches) {
    for (const int context : contexts) {
      cases.push_back({.params = {{{"phase", phase},
                                   {"heads", heads.queries},
                                   {"kv_heads", heads.kv},
                                   {"head_dim", heads.dim},
                                   {"batch", batch},
                                   {"context", context}}},
                       .wants_ceiling = decodes});
    }
  }
}

std::vector<Case> prefill_cases(bool all_shapes, bool on_gpus) {
  std::vector<Case> cases;
  add_cases(cases, false, kPlain, {1}, {512});
  if (all_shapes) {
    for (const Heads heads : {kLlama8b, kGptOss, kLlama1b, kLlama70b, kQwen30b}) {
      add_cases(cases, false, heads, {1}, on_gpus ? Sizes{512, 1024, 2048, 4096, 8192} : Sizes{128, 512});
    }
  } else if (on_gpus) {
    add_cases(cases, false, kLlama8b, {1}, {2048, 8192});
    add_cases(cases, false, kGptOss, {1}, {8192});
  } else {
    add_cases(cases, false, kLlama8b, {1}, {128});
  }
  return cases;
}

std::vector<Case> decode_cases(bool all_shapes, bool on_gpus) {
  std::vector<Case> cases;
  if (all_shapes) {
    for (const Heads heads : {kLlama8b, kGptOss, kLlama1b, kLlama70b, kQwen30b}) {
      add_cases(cases, true, heads, {1, 8}, on_gpus ? Sizes{512, 2048, 4096, 8192, 32768} : Sizes{512, 4096});
      if (on_gpus) add_cases(cases, true, heads, {32, 64}, {2048});
    }
  } else if (on_gpus) {
    add_cases(cases, true, kLlama8b, {1, 8}, {512, 4096, 32768});
    add_cases(cases, true, kGptOss, {1, 8}, {32768});
    for (const Heads heads : {kLlama8b, kQwen30b}) add_cases(cases, true, heads, {32, 64}, {2048});
  } else {
    add_cases(cases, true, kLlama8b, {1}, {512, 4096});
  }
  return cases;
}

/// A prompt takes far longer than its bytes would say: a GPU's sample is one rotation, and a CPU's is one launch, whose
/// cache is evicted.
Rotation plan_turns(const DeviceInfo& device, const AttentionShape& shape) {
  const Rotation rotation = plan_rotation(device, shape.cache_bytes());
  if (shape.decodes) return rotation;
  return device.is_gpu() ? Rotation{rotation.turns, rotation.turns, rotation.evicts} : Rotation{1, 1, true};
}

class AttentionWorkload final : public Replay {
 public:
  AttentionWorkload(const AttentionShape& shape, Rotation rotation, const DeviceBench& bench)
      : Replay(bench.device), problem_(device(), shape, rotation.turns, bench.options.seed) {
    if (rotation.evicts) evict_before_samples({problem_.caches()});
    std::vector<Launch> turns(rotation.turns);
    for (int turn = 0; turn < rotation.turns; ++turn) turns[turn] = device().prepare(problem_.operation(turn));
    Work work = shape.work();
    work.launches_per_sample = rotation.launches_per_sample;
    arrange(work, std::move(turns), {problem_.outputs().range()});
  }

 private:
  [[nodiscard]] Check compare() const override { return problem_.compare(); }

  AttentionProblem problem_;
};

std::vector<Case> attention_cases(const RunOptions& options, const Machine& machine) {
  std::vector<Case> cases = prefill_cases(options.all_shapes, machine.on_gpus);
  for (Case& item : decode_cases(options.all_shapes, machine.on_gpus)) cases.push_back(std::move(item));
  return cases;
}

std::unique_ptr<Workload> build_attention(const Case& item, const DeviceBench& bench) {
  const Params& params = item.params;
  const AttentionShape shape{.decodes = params.text("phase") == "decode",
                             .batch = params.small_integer("batch"),
                             .heads = params.small_integer("heads"),
                             .kv_heads = params.small_integer("kv_heads"),
                             .head_dim = params.small_integer("head_dim"),
                             .context = params.small_integer("context")};
  return std::make_unique<AttentionWorkload>(shape, plan_turns(bench.device.info(), shape), bench);
}

const SuiteRegistration kAttentionSuite("attention", attention_cases, build_attention);

}  // namespace

}  // namespace rankbench
