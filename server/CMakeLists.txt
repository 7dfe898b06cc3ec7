# One target for the sources in each layer's folder, which links only the layer above it.
function(remul_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/backend/cuda/[^/]*$|/daemon/main\\.cc$")
  add_library(remul_${name} STATIC ${sources})
  target_link_libraries(remul_${name} PUBLIC ${ARGN})
endfunction()

remul_layer(core remul_common)

remul_layer(backend remul_core ${CMAKE_DL_LIBS})
# Here and in the CUDA module, backend/formula.h must round after each operation.
target_compile_options(remul_backend PRIVATE -ffp-contract=off)
# A search does not use it, and its loops need the vectoriser.
set_source_files_properties(backend/cpu/search.cc backend/cpu/search_vectors.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(remul_backend PRIVATE PkgConfig::OpenBLAS Eigen3::Eigen)

if(REMUL_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS backend/cuda/*.cc backend/cuda/*.cu)
  add_library(remul_cuda MODULE ${cuda_sources})
  target_compile_options(remul_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
  target_link_libraries(remul_cuda PRIVATE remul_backend CUDA::cublasLt CUDA::cudart_static)
  target_link_options(remul_cuda PRIVATE LINKER:--no-undefined)
  set_target_properties(remul_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)
endif()

remul_layer(disk remul_core)
target_link_libraries(remul_disk PRIVATE SQLite::SQLite3 PkgConfig::xxHash nlohmann_json::nlohmann_json)

remul_layer(program remul_backend)
remul_layer(store remul_program)
remul_layer(job remul_store)
remul_layer(executor remul_job)
remul_layer(scheduler remul_executor)
remul_layer(service remul_scheduler remul_disk remul_wire OpenSSL::Crypto)
target_compile_definitions(remul_service PUBLIC REMUL_VERSION="${PROJECT_VERSION}")

remul_layer(transport remul_service)
target_link_libraries(remul_transport PRIVATE remul_proto_grpc gRPC::grpc++_reflection)

remul_layer(daemon remul_transport spdlog::spdlog nlohmann_json::nlohmann_json)
target_link_libraries(remul_daemon
  PRIVATE PkgConfig::Prometheus ${MICROHTTPD_LIBRARY} OpenSSL::SSL CLI11::CLI11 tomlplusplus::tomlplusplus)

add_executable(remuld daemon/main.cc)
target_link_libraries(remuld PRIVATE remul_daemon)
if(TARGET remul_cuda)
  add_dependencies(remuld remul_cuda)
endif()
