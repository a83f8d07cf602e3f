add_library(rankbench_decode STATIC arm.cpp checkpoint.cpp config.cpp decoder.cpp description.cpp footprint.cpp kv_cache.cpp layers.cpp
            link.cpp logit_error.cpp model_source.cpp prefill.cpp presets.cpp reference_model.cpp rope.cpp
            rope_config.cpp shard.cpp step_check.cpp stored_tensors.cpp tensors.cpp weights.cpp)
target_link_libraries(rankbench_decode PUBLIC rankbench_collectives
                      PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
