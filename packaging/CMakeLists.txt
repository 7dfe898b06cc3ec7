# What `cmake --install` and the .deb hold.

# The images hold this component alone.
install(TARGETS remuld RUNTIME DESTINATION bin COMPONENT daemon)
install(TARGETS remul-load remul_blas remul_blas_client
  RUNTIME DESTINATION bin
  LIBRARY DESTINATION lib)
if(TARGET remul_cuda)
  set_target_properties(remul_cuda PROPERTIES INSTALL_RPATH /usr/local/cuda/lib64)
  install(TARGETS remul_cuda LIBRARY DESTINATION lib COMPONENT daemon)
endif()

install(TARGETS remul_client remul_common remul_wire remul_proto remul_proto_grpc
  EXPORT remul ARCHIVE DESTINATION lib/remul)
install(DIRECTORY ../client/cpp/include/ ../common/include/ DESTINATION include)
install(DIRECTORY ../proto/remul DESTINATION include)
install(EXPORT remul NAMESPACE remul:: FILE remulTargets.cmake DESTINATION lib/cmake/remul)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(remulConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES remulConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/remulConfigVersion.cmake
  DESTINATION lib/cmake/remul)

install(FILES ../docker/remuld.service DESTINATION lib/systemd/system)
install(DIRECTORY ../docs DESTINATION share/doc/remul)
install(FILES ../README.md DESTINATION share/doc/remul)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "remul developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "GEMM server that shares GPUs among processes")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "The daemon, its load tool, a BLAS library to preload, and the C++ client.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
  "libabsl-dev, libc-ares-dev, libgrpc++-dev, libprotobuf-dev, libre2-dev, libssl-dev, pkg-config, protobuf-compiler-grpc")
set(CPACK_STRIP_FILES ON)
# The CUDA module is left out of this, so that the package installs without CUDA.
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/depends.cmake)
include(CPack)
