// What `collective` was asked for, already checked.
#pragma once

#include "launcher/flags.hpp"
#include "results/nccl_tests/sweep.hpp"
#include "results/schema/verdict.hpp"
#include "suites/fabric/groups.hpp"
#include "suites/fabric/sweep.hpp"

namespace rankbench {

struct SweepOptions {
  Collective collective = Collective::kAllReduce;
  nccl_tests::Settings sizes;
  SweepMethod method;
  int cycles = 1;  // 0 is for ever
  std::vector<ElementType> types;
  std::vector<std::string> ops;
  std::optional<int> root;  // otherwise each in turn
  GroupsBy groups_by = GroupsBy::kAll;
  std::vector<int> split;             // each rank's group, if the environment says it
  std::optional<double> least_busbw;  // GB/s
  std::optional<Requirements> floor;
  std::vector<std::string> notices;
};

/// nccl-tests' variables, as far as they are set and not empty.
using SweepEnvironment = std::map<std::string, std::string>;

inline constexpr std::array kSweepVariables{"NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK", "NCCL_TESTS_MIN_BW",
                                            "NCCL_TESTS_DEVICE"};

/// Throws UsageError.
SweepOptions read_sweep_options(const Flags& flags, const SweepEnvironment& environment, int world_size);

/// As they are asked for, before any rounding. Throws UsageError for too many.
std::vector<int64_t> sweep_sizes(const nccl_tests::Settings& sizes);

}  // namespace rankbench
