# The library links nothing of libfastnn, so it compiles the two files of core that it calls.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH csrc)
file(GLOB host_sources CONFIGURE_DEPENDS ${csrc}/cuda/*.cpp)
list(APPEND host_sources ${csrc}/core/arena.cpp ${csrc}/core/training.cpp)

# nvcc takes longer over the standard headers than over most of our files, so those are compiled
# together, in two units of about equal cost.
file(GLOB_RECURSE light CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
set(heavy ${csrc}/cuda/bundles.cu ${csrc}/cuda/product.cu)
list(REMOVE_ITEM light ${heavy})
foreach(unit heavy light)
  list(TRANSFORM ${unit} REPLACE ".+" "#include \"\\0\"\n")
  string(JOIN "" includes ${${unit}})
  file(CONFIGURE OUTPUT ${unit}.cu CONTENT "@includes@" @ONLY)
  list(APPEND kernel_sources ${CMAKE_CURRENT_BINARY_DIR}/${unit}.cu)
endforeach()
