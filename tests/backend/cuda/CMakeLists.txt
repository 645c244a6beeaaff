if(NOT TARGET quire_cuda_backend)
  return()
endif()

quire_test(cuda_selection SOURCES selection_test.cpp LIBRARIES quire_harness quire_cuda_backend quire_engine)
quire_test(cuda_conformance GPU SOURCES conformance_test.cpp LIBRARIES backend_conformance quire_harness quire_cuda_backend quire_cpu)

quire_test(cuda_blocks GPU SOURCES blocks_test.cpp deep_choice_test.cpp LIBRARIES quire_harness quire_cuda_backend quire_cpu)
quire_probe(expert_load SOURCES expert_load_probe.cpp LIBRARIES quire_engine)

add_subdirectory(gemm)
