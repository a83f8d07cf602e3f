add_library(rankbench_suites STATIC case_run.cpp plan.cpp replay.cpp runner.cpp teams.cpp
            arm_workload.cpp bandwidth.cpp collective.cpp decode.cpp decode_workload.cpp gemm.cpp gemm_workload.cpp
            matvec.cpp matvec_workload.cpp moe.cpp moe_experts.cpp moe_router.cpp prefill_workload.cpp)
target_link_libraries(rankbench_suites PUBLIC rankbench_decode)
