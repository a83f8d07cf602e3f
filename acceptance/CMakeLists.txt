# The shipped plans and criteria go into the binary, which is then all that a compute node needs.
file(GLOB shipped CONFIGURE_DEPENDS criteria.toml plans/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shipped})
set(entries "")
foreach(path ${shipped})
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${path})
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
configure_file(shipped.cpp.in shipped.cpp @ONLY)

# Headers alone: compute nodes seldom have its library.
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rankbench_acceptance STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/shipped.cpp)
target_include_directories(rankbench_acceptance SYSTEM PRIVATE ${TOMLPLUSPLUS_INCLUDE_DIR})
target_link_libraries(rankbench_acceptance PUBLIC rankbench_suites)
