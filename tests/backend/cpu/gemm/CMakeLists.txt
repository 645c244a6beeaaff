quire_test(cpu_gemm SOURCES gemm_test.cpp rig.cpp LIBRARIES quire_cpu)
