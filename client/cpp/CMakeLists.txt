file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(remul_client STATIC ${sources})
add_library(remul::client ALIAS remul_client)
target_include_directories(remul_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include> $<INSTALL_INTERFACE:include>)
target_compile_features(remul_client INTERFACE cxx_std_20)
set_target_properties(remul_client PROPERTIES EXPORT_NAME client)
target_link_libraries(remul_client
  PUBLIC absl::inlined_vector absl::statusor absl::time
  PRIVATE remul_wire remul_proto_grpc absl::fixed_array absl::flat_hash_set absl::function_ref
    absl::node_hash_map OpenSSL::SSL)
