add_library(remul_bench_measure STATIC measure.cc)
target_link_libraries(remul_bench_measure
  PUBLIC remul_common PRIVATE nlohmann_json::nlohmann_json)

# bin/bench_NAME, from NAME.cc. `./dev bench` runs these.
function(remul_bench name)
  add_executable(bench_${name} ${name}.cc)
  target_link_libraries(bench_${name} PRIVATE remul_bench_measure ${ARGN})
endfunction()

remul_bench(bare_tcp)
remul_bench(echo remul_proto_grpc)
remul_bench(openblas remul::client remul_backend PkgConfig::OpenBLAS)
remul_bench(remote remul::client)
remul_bench(stream remul::client)
remul_bench(worst_wait remul::client)
if(REMUL_CUDA AND CMAKE_CUDA_COMPILER)
  remul_bench(bare_cuda CUDA::cudart_static CUDA::cublas CUDA::cublasLt)
  remul_bench(cublasxt CUDA::cudart_static CUDA::cublas)
  add_library(bench_nvblas_names MODULE nvblas_names.cc)
  remul_bench(panels CUDA::cudart_static CUDA::cublas)
  remul_bench(stored remul::client CUDA::cudart_static CUDA::cublas CUDA::cublasLt)
endif()
