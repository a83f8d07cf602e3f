// Each suite's declaration. Its cases and workloads are in a file under suites/, which registers them by the same name.
#include "results/schema/cases.hpp"

namespace rankbench {

const std::vector<SuiteSpec>& suite_specs() {
  using enum SuiteSpec::Use;
  using enum Scope;
  constexpr Metric kBytes = metric::kBytesPerSecond;
  constexpr Metric kFlops = metric::kFlopsPerSecond;
  constexpr Metric kTokens = metric::kTokensPerSecond;
  static const std::string kPass = "[/{pass:forward|dgrad|wgrad}]";
  static const std::string kHeads = "/h{#heads}-kv{#kv_heads}-d{#head_dim}/b{#batch}-c{#context}";
  static const std::string kModel = "/{model}/tp{#tp}-{precision}";
  static const std::string kOptions = "[/{?fp8_head:fp8-head}][/{?w8a8:w8a8}][/{?fp8_kv:fp8-kv}][/{?nccl:nccl}]";
  static const std::string kArm = kModel + "/b{#batch}-c{#context}" + kOptions;

  // clang-format off
  static const std::vector<SuiteSpec> kSuites{
    {"bandwidth", "device memory, and copies from and to pinned host memory", {{"/{kind}", kBytes}}, kMainJob},
    {"matvec", "tokens times a matrix", {{"/{format}/{#rows}x{#cols}[/t{#tokens:1}]", kBytes}}, kMainJob, 1},
    {"moe", "one token's router, and its experts",
     {{"/{stage:router}/{#experts}x{#top_k}x{#hidden}", kBytes},
      {"/{gate_up_format}-{down_format}/{#experts}x{#top_k}x{#hidden}x{#ff}[/{stage:experts|gate-up|down}]", kBytes}},
     kMainJob, 1},
    {"gemm", "cuBLASLt, or a CPU's libraries", {{"/{format}/{#m}x{#n}x{#k}" + kPass, kFlops}}, kMainJob},
    {"collective", "NCCL and the peer all-reduce, or MPI on CPUs, over all ranks",
     {{"/{collective}/{type}/{#bytes}[/{op:sum|prod|max|min|avg|mulsum}][/root{#root:0}][/{?in_place:in-place}]",
       metric::kBusbw}}, kMainJob, 3, {kGpuPairs, kNode, kRails, kNodePairs, kJob}},
    {"p2p", "GPU-to-GPU copies for each pair of a node, from its lower rank and in reverse",
     {{"/{kind:bandwidth|latency}[/{?reverse:reverse}]", kBytes}}, kNamed, 2, {kNode}},
    {"decode", "time per output token", {{kArm + "[/s{#steps:" + std::to_string(kDefaultSteps) + "}]", kTokens}},
     kMainJob, 8},
    {"prefill", "time to first token", {{kArm, kTokens}}, kMainJob, 8},
    {"serve", "requests in flight, with their prompts and answers; `rankbench serve` chooses its cases",
     {{kModel + "/i{#input}-o{#output}-n{#concurrency}" + kOptions + "[/{?listed:lengths}][/chunk{#other_chunk:0}]", kTokens}},
     kNamed, 30},
    {"attention", "one layer's causal attention",
     {{"/{phase:decode}" + kHeads, kBytes}, {"/{phase:prefill}" + kHeads, kFlops}}},
    {"quant", "each format's size and error, and its matvec packed and unpacked",
     {{"/{format}/{#rows}x{#cols}[/{?unpack:unpack}]", kBytes}}},
    {"grouped_gemm", "experts' GEMMs",
     {{"/{format}/{#experts}x{#m}x{#n}x{#k}[/{load:balanced|uneven}]" + kPass, kFlops}}},
    {"cast", "BF16 to a recipe, and back",
     {{"/{format}/{#rows}x{#cols}[/{direction:to|from}][/{amax:delayed|current}]", kBytes}}},
    {"norm", "RMSNorm and LayerNorm", {{"/{kind:rms|layer}/{format}/{#rows}x{#cols}[/{pass:forward|backward}]", kBytes}}},
    {"layouts", "the GEMM layouts that cuBLASLt accepts", {{"/{format}/{#m}x{#n}x{#k}/{layout:TN|NN|NT|TT}", kBytes}}},
    {"stack", "a chain of layers, and its training step", {{"/{pass:forward|train}/{#layers}x{#width}x{#tokens}", kTokens}}},
    {"memory", "a pattern test of 90% of a GPU's free memory", {{"/{kind:pattern}", kBytes}}, kCheck, 8},
    {"digest", "digests of whole outputs, which `judge` requires to agree between devices of one model",
     {{"/{kernel:gemm}/{format}/{#m}x{#n}x{#k}", kFlops}, {"/{kernel:matvec}/{format}/{#rows}x{#cols}", kBytes}}, kCheck},
    {"soak", "GEMM and all-reduce under sustained load, with clocks, power, temperature and errors",
     {{"/{kernel:gemm}", kFlops}}, kNamed, 3, {kGpu, kNode, kJob}},
  };
  // clang-format on
  return kSuites;
}

}  // namespace rankbench
