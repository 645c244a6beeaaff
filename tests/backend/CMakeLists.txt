add_library(backend_harness STATIC attention_cases.cpp block_cases.cpp cases.cpp harness.cpp reference.cpp
                                   reference_sampling.cpp)
target_link_libraries(backend_harness PUBLIC quire_backend_interface)

# The suite that every backend passes; see conformance.h.
add_library(backend_conformance OBJECT conformance.cpp)
target_link_libraries(backend_conformance PUBLIC backend_harness GTest::gtest)

quire_test(portable_math SOURCES portable_math_test.cpp LIBRARIES quire_backend_interface)

add_subdirectory(cpu)
add_subdirectory(cuda)
