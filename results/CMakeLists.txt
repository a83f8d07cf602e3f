add_library(rankbench_results STATIC comparison.cpp decode_answer.cpp decode_gains.cpp record.cpp run.cpp run_folder.cpp schema_read.cpp
            schema_write.cpp text_comparison.cpp text_decode.cpp text_formats.cpp text_report.cpp text_table.cpp)
target_link_libraries(rankbench_results PUBLIC rankbench_core PRIVATE nlohmann_json::nlohmann_json)
