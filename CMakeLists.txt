cmake_minimum_required(VERSION 3.25)
project(quire VERSION 0.1.0 LANGUAGES CXX)

option(QUIRE_TESTS "Build the tests" ON)
option(QUIRE_CUDA "Build the CUDA module where nvcc is found" ON)
option(QUIRE_FUZZ "Link the targets of tests/fuzz with libFuzzer" OFF)
option(QUIRE_GROUP_SOURCES "Compile the product's sources in groups, which takes less time" ON)
option(QUIRE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The compiler must not fuse a multiply into an add: every rounding is written out in the source.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wextra>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>")
if(QUIRE_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Layers.cmake)
include(cmake/SourceGroups.cmake)
include(cmake/Sanitizers.cmake)

# What `quire serve` can use on this machine: the CUDA module joins it where there is a card.
add_custom_target(runnable)

foreach(layer IN LISTS QUIRE_LAYERS)
  add_subdirectory(src/${layer})
endforeach()

if(QUIRE_GROUP_SOURCES)
  quire_group_sources()
endif()

add_dependencies(runnable quire)
if(TARGET quire_mpi)
  add_dependencies(runnable quire_mpi)
endif()

include(cmake/Install.cmake)

if(QUIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# What users run, without the tests.
add_custom_target(product DEPENDS quire quire_shared quire_static quire_plugin $<TARGET_NAME_IF_EXISTS:quire_cuda>
                                  $<TARGET_NAME_IF_EXISTS:quire_mpi>)
