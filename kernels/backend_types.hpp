// What an operation is prepared on, for headers that need only the names.
#pragma once

namespace rankbench::cpu {
struct Cores;
}

namespace rankbench::cuda {
class Gpu;
}
