# A project of its own, which uses an installed Quire: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(quire_examples LANGUAGES C)

find_package(quire 0.1 REQUIRED)

foreach(example IN ITEMS chat generate score)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE quire::quire)
endforeach()

add_executable(generate_static generate.c)
target_link_libraries(generate_static PRIVATE quire::static)
