# find_package(remul) gives the target remul::client.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(OpenSSL)
find_dependency(absl CONFIG)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/remulTargets.cmake)
