# cmake -S examples/embed -B /tmp/embed -DCMAKE_PREFIX_PATH=<where libfastnn was installed>
cmake_minimum_required(VERSION 3.20)
project(embed LANGUAGES C CXX Fortran)

find_package(fastnn 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(kernels kernels.c)
target_link_libraries(kernels PRIVATE fastnn::fastnn)

add_executable(serve serve.cpp)
target_compile_features(serve PRIVATE cxx_std_17)
target_link_libraries(serve PRIVATE fastnn::fastnn Threads::Threads)

add_executable(swing swing.f90)
target_link_libraries(swing PRIVATE fastnn::fastnn)
