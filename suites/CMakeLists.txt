file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_suites STATIC ${sources})
target_link_libraries(rankbench_suites PUBLIC rankbench_decode PRIVATE PkgConfig::pcre2)
