// What CUDA says of the GPUs.
#pragma once

#include "results/schema/rank_info.hpp"

namespace rankbench::cuda {

/// It must be the present one.
DeviceInfo describe_gpu(int index);

}  // namespace rankbench::cuda
