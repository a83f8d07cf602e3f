# Runs at every build, and rewrites OUTPUT only when the commit has changed.
execute_process(COMMAND git describe --always --dirty --exclude=* WORKING_DIRECTORY ${SOURCE}
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit OR NOT EXISTS ${SOURCE}/.git)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "launcher/version.hpp"
const char* const rankbench::kVersion = "@VERSION@";
const char* const rankbench::kCommit = "@commit@";
]] @ONLY)
