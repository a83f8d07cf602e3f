add_library(rankbench_decode STATIC decoder.cpp link.cpp logit_error.cpp model.cpp reference_model.cpp rope.cpp
            shard.cpp step_check.cpp tensors.cpp weights.cpp)
target_link_libraries(rankbench_decode PUBLIC rankbench_collectives)
