# libfastnn, shared and static, from the object libraries listed in `parts`.

add_library(fastnn SHARED)
target_link_libraries(fastnn PRIVATE ${parts})
set(libraries fastnn)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  if(FASTNN_PYTHON)
    # The Python module links the C++ core too, so that a wheel holds the kernels once.
    set(private_exports "FASTNN_PRIVATE { global: _Z*6fastnn*; };")
  endif()
  configure_file(cmake/exports.map.in exports.map @ONLY)
  target_link_options(fastnn PRIVATE
    LINKER:-Bsymbolic-functions "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
  set_target_properties(fastnn PROPERTIES LINK_DEPENDS "${PROJECT_BINARY_DIR}/exports.map")
endif()

# A wheel has no use for the static library, and cannot hold the links that versions make.
if(NOT FASTNN_PYTHON)
  set_target_properties(fastnn PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

  add_library(fastnn_static STATIC)
  set_target_properties(fastnn_static PROPERTIES OUTPUT_NAME fastnn EXPORT_NAME static)
  foreach(part IN LISTS parts)
    target_sources(fastnn_static PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  # Spelled out, since a C or Fortran compiler does not link the C++ runtime by itself.
  set(static_needs ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER static_needs INCLUDE REGEX "\\+\\+|^m$")
  list(APPEND static_needs pthread ${CMAKE_DL_LIBS})
  if(FASTNN_OPENMP)
    list(PREPEND static_needs ${OpenMP_CXX_LIBRARIES})
  endif()
  target_link_libraries(fastnn_static INTERFACE ${static_needs})
  list(APPEND libraries fastnn_static)
  add_library(fastnn::static ALIAS fastnn_static)
endif()

add_library(fastnn::fastnn ALIAS fastnn)
foreach(library IN LISTS libraries)
  target_include_directories(${library} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>")
endforeach()
