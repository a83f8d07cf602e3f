add_library(rankbench_core STATIC check.cpp statistics.cpp text.cpp text_file.cpp units.cpp)
target_link_libraries(rankbench_core PUBLIC fmt::fmt)
