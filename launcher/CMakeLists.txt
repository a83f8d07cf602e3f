set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(rankbench_version BYPRODUCTS ${version_source}
                  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
                          -DOUTPUT=${version_source} -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake
                  COMMENT "Reading the commit" VERBATIM)

add_executable(rankbench main.cpp command.cpp decode_options.cpp flags.cpp job.cpp kernel_options.cpp measure.cpp run_options.cpp
               compare_command.cpp decode_command.cpp devices_command.cpp list_command.cpp model_command.cpp
               report_command.cpp run_command.cpp ${version_source})
add_dependencies(rankbench rankbench_version)
target_link_libraries(rankbench PRIVATE rankbench_suites Boost::program_options)
set_target_properties(rankbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
