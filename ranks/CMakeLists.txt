add_library(rankbench_ranks STATIC group.cpp mpi_runtime.cpp placement.cpp watchdog.cpp)
target_link_libraries(rankbench_ranks PUBLIC rankbench_results MPI::MPI_CXX Threads::Threads
                      PRIVATE nlohmann_json::nlohmann_json)
