// The flags of `accept`.
#pragma once

#include "acceptance/judge/baseline.hpp"
#include "acceptance/plan/plan.hpp"
#include "launcher/job.hpp"

namespace rankbench {

struct AcceptOptions {
  RunOptions run;
  bool on_gpus = true;
  acceptance::StagedPlan plan;
  acceptance::Standards standards;  // on rank 0, which alone decides
};

std::vector<FlagSpec> accept_flags();

/// The arguments, with accept's own defaults for --device and --timeout where they are absent.
std::vector<std::string> with_accept_defaults(std::vector<std::string> arguments);

/// On all ranks together; rank 0 reads the files. Throws AgreedFailure.
AcceptOptions read_accept_options(const Job& job);

}  // namespace rankbench
