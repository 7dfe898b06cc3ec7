add_library(remul_common STATIC
  cgroup.cc cores.cc dtype.cc frame.cc handle.cc layout.cc mapping.cc ring.cc strided_copy.cc thread_pool.cc)
target_include_directories(remul_common PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(remul_common PUBLIC
  Threads::Threads absl::any_invocable absl::cleanup absl::flat_hash_map
  absl::inlined_vector absl::statusor absl::str_format absl::strings
  absl::synchronization absl::time)

add_library(remul_wire STATIC wire.cc)
target_link_libraries(remul_wire PUBLIC remul_common remul_proto)
