file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_core STATIC ${sources})
target_include_directories(rankbench_core SYSTEM PUBLIC ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(rankbench_core PUBLIC fmt::fmt)
