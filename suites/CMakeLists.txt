add_library(rankbench_suites STATIC case_run.cpp plan.cpp replay.cpp runner.cpp teams.cpp
            bandwidth.cpp collective.cpp decode.cpp decode_workload.cpp gemm.cpp matvec.cpp moe.cpp)
target_link_libraries(rankbench_suites PUBLIC rankbench_decode)
