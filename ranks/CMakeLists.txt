file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_ranks STATIC ${sources})
target_link_libraries(rankbench_ranks PUBLIC rankbench_results MPI::MPI_CXX Threads::Threads PRIVATE PkgConfig::hwloc)
