// Open MPI hands a warning, such as that a peer has hung up, to its launcher and waits for the answer inside its event
// loop. A launcher that is killing the job does not answer, so the rank would hear nobody and blame them all.
#include "ranks/mpi_warnings.hpp"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace rankbench {
namespace {

// As opal/util/show_help.h declares them; not every installation has that header.
using Show = int (*)(const char* file, const char* topic, int with_rules, ...);
using Format = char* (*)(const char* file, const char* topic, bool with_rules, va_list arguments);

Format format_warning = nullptr;

int print_warning(const char* file, const char* topic, int with_rules, ...) {
  va_list arguments;
  va_start(arguments, with_rules);
  char* text = format_warning(file, topic, with_rules != 0, arguments);
  va_end(arguments);
  if (text != nullptr) std::fputs(text, stderr);
  std::free(text);
  return 0;
}

}  // namespace

void print_mpi_warnings_locally() {
  auto* show = static_cast<Show*>(dlsym(RTLD_DEFAULT, "opal_show_help"));
  const auto through_launcher = reinterpret_cast<Show>(dlsym(RTLD_DEFAULT, "orte_show_help"));
  format_warning = reinterpret_cast<Format>(dlsym(RTLD_DEFAULT, "opal_show_help_vstring"));
  if (show == nullptr || through_launcher == nullptr || format_warning == nullptr) return;
  if (*show == through_launcher) *show = print_warning;
}

}  // namespace rankbench
