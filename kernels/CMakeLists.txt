add_library(rankbench_kernels STATIC matrix.cpp formats/format.cpp formats/quantise.cpp reference/recipes.cpp reference/reference.cpp
            reference/replica.cpp
            cuda/matvec_plan.cpp cuda/stream_plan.cpp
            cpu/attention.cpp cpu/avx2.cpp cpu/cpu_device.cpp cpu/evict.cpp cpu/gemm.cpp cpu/host_facts.cpp
            cpu/matvec.cpp cpu/memory.cpp cpu/portable.cpp cpu/projections.cpp cpu/selection.cpp)
target_link_libraries(rankbench_kernels PUBLIC rankbench_results PRIVATE OpenMP::OpenMP_CXX PkgConfig::OpenBLAS)
configure_file(config.hpp.in generated/kernels/config.hpp)
target_include_directories(rankbench_kernels PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB dispatched_kernels CONFIGURE_DEPENDS training/*.cu quant/*.cu)

if(RANKBENCH_HAS_CUDA)
  # A target of its own, so that other architectures can be compiled without the rest.
  add_library(rankbench_cuda_kernels OBJECT cuda/attention.cu cuda/bandwidth.cu cuda/clock.cu cuda/matvec.cu
              cuda/matvec_tokens.cu cuda/one_token.cu cuda/prompt_attention.cu cuda/quantise.cu cuda/routing.cu
              cuda/selection.cu cuda/token_rows.cu cuda/token_tiles.cu cuda/weights.cu ${dispatched_kernels})
  target_sources(rankbench_kernels PRIVATE cuda/cublaslt.cpp cuda/cuda_device.cpp cuda/gemm.cpp cuda/gpu.cpp cuda/gpu_facts.cpp
                 cuda/projections.cpp $<TARGET_OBJECTS:rankbench_cuda_kernels>)
  target_link_libraries(rankbench_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt ${CMAKE_DL_LIBS})
else()
  target_sources(rankbench_kernels PRIVATE cuda/absent.cpp)
endif()

# Beside Device, each with a back end of its own: *_cuda.cpp and *.cu need the toolkit, and *_absent.cpp stands for them.
file(GLOB side_sources CONFIGURE_DEPENDS peer/*.cpp peer/*.cu health/*.cpp health/*.cu
     training/*.cpp quant/*.cpp)
if(RANKBENCH_HAS_CUDA)
  list(FILTER side_sources EXCLUDE REGEX "_absent\\.cpp$")
  if(NVML_INCLUDE_DIR)
    set_source_files_properties(health/nvml_cuda.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${NVML_INCLUDE_DIR}")
  else()
    list(TRANSFORM side_sources REPLACE "nvml_cuda\\.cpp$" nvml_absent.cpp)
  endif()
else()
  list(FILTER side_sources EXCLUDE REGEX "(_cuda\\.cpp|\\.cu)$")
endif()
target_sources(rankbench_kernels PRIVATE ${side_sources})
include(providers/Providers.cmake OPTIONAL)
