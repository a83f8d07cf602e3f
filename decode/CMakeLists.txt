file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_decode STATIC ${sources})
target_link_libraries(rankbench_decode PUBLIC rankbench_collectives PRIVATE OpenMP::OpenMP_CXX)
