file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_results STATIC ${sources})
target_link_libraries(rankbench_results PUBLIC rankbench_core PRIVATE nlohmann_json::nlohmann_json)
