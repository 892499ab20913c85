# The library links nothing of libfastnn, so it compiles the two files of core that it calls.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH csrc)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS ${csrc}/cuda/*.cpp)
list(APPEND host_sources ${csrc}/core/arena.cpp ${csrc}/core/training.cpp)
