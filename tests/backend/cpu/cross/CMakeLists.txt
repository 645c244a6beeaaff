# The CPU's kernel tests alone, for a cross compiler with no libraries of its own; see scripts/test-emulated.sh.
cmake_minimum_required(VERSION 3.25)
project(quire_cross LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-O1 -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi)
add_link_options(-static)

# The host's copies of these are source that suits any machine. The rest of its include folder is not.
find_path(fmt_root fmt/core.h REQUIRED PATHS /usr/include)
find_path(googletest src/gtest-all.cc REQUIRED PATHS /usr/src/googletest/googletest)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${fmt_root}/fmt ${PROJECT_BINARY_DIR}/include/fmt SYMBOLIC)

set(sources base/dtype base/fmt_instances runtime/ranks/combiner
            checkpoint/encodings/codebooks checkpoint/encodings/encoding checkpoint/encodings/strip
            checkpoint/encodings/quantize checkpoint/tensors/host_tensor checkpoint/tensors/names checkpoint/tensors/random_tensor
            checkpoint/tensors/tensor checkpoint/tensors/padded)
list(TRANSFORM sources REPLACE ".+" "${root}/src/\\0.cpp")
file(GLOB_RECURSE layers CONFIGURE_DEPENDS ${root}/src/program/*.cpp ${root}/src/runtime/*.cpp)
list(FILTER layers EXCLUDE REGEX "/src/(program/(builder\\.cpp|parallel/)|runtime/ranks/)")
add_library(quire_backend_interface STATIC ${sources} ${layers})
target_include_directories(quire_backend_interface PUBLIC ${root}/src ${root}/tests)
target_include_directories(quire_backend_interface SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/include)
add_subdirectory(${root}/src/backend/cpu cpu)

add_library(gtest STATIC ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${googletest}/include PRIVATE ${googletest})
target_compile_options(gtest PRIVATE -O0)

file(GLOB_RECURSE harness CONFIGURE_DEPENDS ${root}/src/verify/harness/*.cpp)
add_executable(tier_check ../tier_check.cpp ${harness})
target_link_libraries(tier_check PRIVATE quire_cpu)

add_executable(cpu_gemm_test ../gemm/gemm_test.cpp ../gemm/rig.cpp)
target_link_libraries(cpu_gemm_test PRIVATE quire_cpu gtest)
