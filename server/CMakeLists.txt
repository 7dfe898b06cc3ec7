# One target for each layer, which links only the one above it.
function(remul_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  list(TRANSFORM arg_SOURCES PREPEND ${name}/)
  add_library(remul_${name} STATIC ${arg_SOURCES})
  target_link_libraries(remul_${name} PUBLIC ${arg_LIBRARIES})
endfunction()

remul_layer(core SOURCES algorithm.cc gemm_desc.cc LIBRARIES remul_common)

remul_layer(backend
  SOURCES cpu/combine.cc cpu/convert.cc cpu/copy.cc cpu/cpu_device.cc cpu/gemm.cc
    cpu/top_k.cc cuda_module.cc
  LIBRARIES remul_core ${CMAKE_DL_LIBS})
# Here and in the CUDA module, backend/formula.h must round after each operation.
target_compile_options(remul_backend PRIVATE -ffp-contract=off)
target_link_libraries(remul_backend PRIVATE PkgConfig::OpenBLAS Eigen3::Eigen)

if(CMAKE_CUDA_COMPILER AND REMUL_CUDA)
  add_library(remul_cuda MODULE backend/cuda/combine.cu backend/cuda/cuda_device.cc
    backend/cuda/lt_plan.cc backend/cuda/marked_stream.cc backend/cuda/memory_pool.cc
    backend/cuda/repack.cu backend/cuda/top_k.cu)
  target_compile_options(remul_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
  target_link_libraries(remul_cuda PRIVATE remul_core CUDA::cublasLt CUDA::cudart_static)
  target_link_options(remul_cuda PRIVATE LINKER:--no-undefined)
  set_target_properties(remul_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)
endif()

remul_layer(store
  SOURCES budget.cc device_heap.cc geometry.cc lease_table.cc name_table.cc pinner.cc
    staging.cc store.cc stored_tensor.cc upload.cc
  LIBRARIES remul_backend)
remul_layer(job SOURCES backward.cc batch.cc fold.cc job_builder.cc join.cc LIBRARIES remul_store)
remul_layer(executor
  SOURCES access.cc cost.cc executor.cc issue_tile.cc merger.cc move.cc plan_cache.cc run.cc
    stages.cc tile_cursor.cc tiling.cc tuned_plans.cc tuner.cc
  LIBRARIES remul_job)
remul_layer(scheduler
  SOURCES backlog.cc device_stats.cc device_worker.cc job_queue.cc scheduler.cc stand_in.cc
  LIBRARIES remul_executor)
remul_layer(service
  SOURCES append.cc checked_op.cc decoder.cc execution.cc keeper.cc leases.cc overlaps.cc
    request_cache.cc server_info.cc service.cc streams.cc tenant_table.cc tensors.cc
  LIBRARIES remul_scheduler remul_wire OpenSSL::Crypto)
target_compile_definitions(remul_service PUBLIC REMUL_VERSION="${PROJECT_VERSION}")

remul_layer(transport
  SOURCES grpc/acceptor.cc grpc/call_state.cc grpc/execute_queue.cc grpc/grpc_transport.cc
    grpc/stream_calls.cc local/connection.cc local/listener.cc local/local_transport.cc
    local/packet.cc
  LIBRARIES remul_service)
target_link_libraries(remul_transport PRIVATE remul_proto_grpc gRPC::grpc++_reflection)

remul_layer(daemon
  SOURCES address.cc devices.cc http_endpoint.cc metrics.cc plan_file.cc preload.cc safetensors.cc
    server.cc
  LIBRARIES remul_transport spdlog::spdlog nlohmann_json::nlohmann_json)
target_link_libraries(remul_daemon PRIVATE PkgConfig::Prometheus ${CIVETWEB_LIBRARY})

add_executable(remuld
  daemon/flags.cc daemon/logging.cc daemon/main.cc daemon/tls_files.cc daemon/token_file.cc)
target_link_libraries(remuld PRIVATE remul_daemon CLI11::CLI11 tomlplusplus::tomlplusplus)
if(TARGET remul_cuda)
  add_dependencies(remuld remul_cuda)
endif()
