#pragma once

namespace rankbench {

// Defined in a file that the build writes.
extern const char* const kVersion;
extern const char* const kCommit;

}  // namespace rankbench
