set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})
foreach(name tensor program index op transfer gemm_service local)
  list(APPEND protos ${CMAKE_CURRENT_SOURCE_DIR}/remul/v1/${name}.proto)
  list(APPEND messages ${out}/remul/v1/${name}.pb.cc ${out}/remul/v1/${name}.pb.h)
endforeach()
set(stubs ${out}/remul/v1/gemm_service.grpc.pb.cc ${out}/remul/v1/gemm_service.grpc.pb.h)

add_custom_command(OUTPUT ${messages}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${out} ${protos}
  DEPENDS ${protos})
add_custom_command(OUTPUT ${stubs}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --grpc_out ${out}
    --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
    ${CMAKE_CURRENT_SOURCE_DIR}/remul/v1/gemm_service.proto
  DEPENDS ${protos})

add_library(remul_proto STATIC ${messages})
target_include_directories(remul_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
target_link_libraries(remul_proto PUBLIC protobuf::libprotobuf)

add_library(remul_proto_grpc STATIC ${stubs})
target_link_libraries(remul_proto_grpc PUBLIC remul_proto gRPC::grpc++)
