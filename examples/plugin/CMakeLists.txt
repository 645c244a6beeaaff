# A project of its own, which uses an installed Quire:
#   cmake -S examples/plugin -B build-plugin -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-plugin
cmake_minimum_required(VERSION 3.16)
project(example_plugin LANGUAGES CXX)

find_package(quire 0.1 REQUIRED)

add_library(example MODULE example.cpp)
target_link_libraries(example PRIVATE quire::plugin)
