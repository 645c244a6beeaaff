if(NOT QUIRE_CUDA)
  return()
endif()
find_package(CUDAToolkit 12.8 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No nvcc of version 12.8 or later was found, so the CUDA module is not built")
  return()
endif()

include(Nvcc.cmake)

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER host_sources EXCLUDE REGEX "/module\\.cpp$")
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *.cu)
quire_compile_kernels(kernel_objects ${kernel_sources})

# Tests link this. Everything else reaches it through the module.
add_library(quire_cuda_backend STATIC ${host_sources} ${kernel_objects})
target_link_libraries(quire_cuda_backend PUBLIC quire_backend_interface CUDA::cudart_static)
list(JOIN cuda_targets " " built_targets)
set_source_files_properties(device.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_CUDA_TARGETS="${built_targets}")
include(gemm/Libraries.cmake OPTIONAL)

add_library(quire_cuda MODULE module.cpp)
target_link_libraries(quire_cuda PRIVATE quire_cuda_backend)
target_link_options(quire_cuda PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map)
