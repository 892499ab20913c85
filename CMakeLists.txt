cmake_minimum_required(VERSION 3.20)
project(fastnn LANGUAGES CXX)

option(FASTNN_PYTHON "Build the Python module; pip always does" OFF)
option(FASTNN_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(csrc)
# Only the multiply-adds that the source spells out are fused, so results do not depend on inlining.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
add_compile_options($<$<BOOL:${FASTNN_WERROR}>:-Werror>)

file(GLOB portable_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/cpu/*.cpp csrc/cpu/kernels/*.cpp)
add_library(fastnn SHARED ${portable_sources})
# The portable code plans and dispatches; it gains nothing from -O3 but build time.
target_compile_options(fastnn PRIVATE $<$<CONFIG:Release>:-O2 -ftree-vectorize>)
target_link_options(fastnn PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
find_package(OpenMP REQUIRED)
target_link_libraries(fastnn PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# The routines are compiled once for each instruction set, each into a namespace of its own.
file(GLOB routine_sources CONFIGURE_DEPENDS csrc/cpu/routines/*.cpp)
function(add_instruction_set name)
  add_library(routines_${name} OBJECT ${routine_sources})
  target_compile_definitions(routines_${name} PRIVATE FASTNN_ISA=${name})
  target_compile_options(routines_${name} PRIVATE -fvisibility=hidden -fno-trapping-math ${ARGN})
  target_link_libraries(fastnn PRIVATE routines_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprefer-vector-width=512)
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(baseline)
else()
  add_instruction_set(neon)
endif()

if(FASTNN_PYTHON OR SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
  pybind11_add_module(_native NO_EXTRAS ${binding_sources})
  target_link_libraries(_native PRIVATE fastnn)
  target_compile_options(_native PRIVATE $<$<CONFIG:Release>:-O2>)
  target_compile_definitions(_native PRIVATE
    FASTNN_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  set_target_properties(_native PROPERTIES INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  install(TARGETS fastnn _native LIBRARY DESTINATION fastnn)
endif()
