// What the user asked to measure, already checked.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "decode/engine/link.hpp"
#include "decode/model/shard.hpp"
#include "decode/serving/scheduler.hpp"
#include "results/analysis/decode_answer.hpp"
#include "results/analysis/serving_answer.hpp"
#include "results/schema/cases.hpp"

namespace rankbench {

struct Drill {
  enum class Kind { kNone, kCorrupt, kSlow, kHang, kCrash, kStall };

  Kind kind = Kind::kNone;
  int rank = 0;
  double slowdown = 2;
  std::string text;
};

constexpr int kDefaultTrials = 21;
constexpr int kDefaultContext = 512;

struct DecodeOptions {
  std::optional<Model> model;           // otherwise the device's default
  std::optional<Model> baseline_model;  // whose weights errors are measured against, if not the model's own
  std::vector<Arm> arms;                // if none, the device's defaults, with these two options
  bool fp8_head = false;
  bool fp8_activations = false;
  std::vector<int> batches{1};
  std::vector<int> contexts{kDefaultContext};
  int steps = kDefaultSteps;
  bool breakdown = false;
  bool link_by_gpu = true;  // otherwise `link`, or none
  std::optional<LinkProfile> link;
};

constexpr int kDefaultChunk = 2048;

/// With DecodeOptions' model, arms and link.
struct ServeOptions {
  Lengths mean{2000, 500};
  std::vector<Lengths> listed;     // if any, `mean` is theirs
  std::vector<int> concurrencies;  // if none, they are searched for or swept
  LatencyLimits limits;
  int chunk = kDefaultChunk;
  int requests = kRequestsForP99;  // that a case follows, if they arrive within `seconds`
  std::optional<double> seconds;   // otherwise the device's default
};

struct RunOptions {
  std::vector<std::string> suites;  // with no filter either, empty means the main job
  std::string filter;
  int trials = kDefaultTrials;
  std::optional<int> warmup;  // otherwise until the rate settles
  uint64_t seed = 1;
  Drill drill;
  std::map<std::string, std::vector<std::string>> lists;  // by ListFlag
  bool all_shapes = false;                                // otherwise a representative few
  DecodeOptions decode;
  ServeOptions serve;
};

}  // namespace rankbench
