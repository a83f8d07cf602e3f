file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_core STATIC ${sources})
target_link_libraries(rankbench_core PUBLIC fmt::fmt)
