# Installs `libraries` with the header, a CMake package and a pkg-config file. All can be moved.
include(CMakePackageConfigHelpers)

if(FASTNN_PYTHON)
  set(FASTNN_LIBRARY_DIR fastnn)
  set(include_dir fastnn/include)
  set(package_dir fastnn/cmake)
else()
  include(GNUInstallDirs)
  set(FASTNN_LIBRARY_DIR ${CMAKE_INSTALL_LIBDIR})
  set(include_dir ${CMAKE_INSTALL_INCLUDEDIR})
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fastnn)

  file(RELATIVE_PATH include_from_pkgconfig
    "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  list(TRANSFORM static_needs PREPEND -l REGEX "^[^/]" OUTPUT_VARIABLE static_flags)
  list(JOIN static_flags " " static_flags)
  configure_file(cmake/fastnn.pc.in fastnn.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/fastnn.pc" DESTINATION ${FASTNN_LIBRARY_DIR}/pkgconfig)
endif()

install(FILES csrc/include/fastnn.h DESTINATION ${include_dir})
install(TARGETS ${libraries} EXPORT fastnn
  DESTINATION ${FASTNN_LIBRARY_DIR} INCLUDES DESTINATION ${include_dir})
install(EXPORT fastnn NAMESPACE fastnn:: FILE fastnnConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(fastnnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/fastnnConfigVersion.cmake" DESTINATION ${package_dir})
