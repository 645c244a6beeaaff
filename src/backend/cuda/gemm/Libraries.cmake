target_link_libraries(quire_cuda_backend PUBLIC CUDA::cublasLt)
