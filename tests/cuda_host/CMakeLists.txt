# csrc/cuda compiled as C++ against the stand-in. The library has the name of the real one.
cmake_minimum_required(VERSION 3.20)
project(fastnn_cuda_host LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(../../csrc/cuda/sources.cmake)
include_directories(include ${csrc})  # in this order, for the twin of cuda/ptx.h
add_compile_options(-O1 -ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Werror)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_compile_options(-mfma)
endif()
add_link_options(LINKER:-Bsymbolic LINKER:--no-undefined)

file(GLOB programs *.cu)
set_source_files_properties(${kernel_sources} ${programs} PROPERTIES LANGUAGE CXX)

add_library(stand_in OBJECT fibers.cpp runtime.cpp ${csrc}/cuda/device.cpp)
target_compile_options(stand_in PRIVATE -O2)
list(FILTER host_sources EXCLUDE REGEX /device.cpp)

# A GPU faults on a misaligned access, and so do the targets from here on.
add_compile_options(-fsanitize=alignment -fsanitize-undefined-trap-on-error)
add_library(fastnn_cuda SHARED ${host_sources} ${kernel_sources})
target_link_libraries(fastnn_cuda PRIVATE stand_in)

foreach(name ptx_check faults)
  add_executable(${name} ${name}.cu)
  target_link_libraries(${name} PRIVATE stand_in)
endforeach()
