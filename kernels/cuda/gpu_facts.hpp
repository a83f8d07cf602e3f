// What CUDA says of the GPUs.
#pragma once

#include "results/rank_info.hpp"

namespace rankbench::cuda {

DeviceInfo describe_gpu(int index);

}  // namespace rankbench::cuda
