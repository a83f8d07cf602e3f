// Stands for the CUDA back end in a build without a toolkit.
#include "core/errors.hpp"
#include "kernels/backends.hpp"

namespace rankbench {

GpuSurvey survey_gpus() { return {.why_none = "this rankbench was built without the CUDA toolkit"}; }

std::unique_ptr<Device> open_gpu(int /*index*/) { throw Unsupported(survey_gpus().why_none); }

}  // namespace rankbench
