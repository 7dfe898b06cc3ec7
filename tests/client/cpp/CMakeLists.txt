# Optimised, unlike the tests, because it fills and compares large arrays.
add_library(remul_client_fixture STATIC fixture.cc relay.cc)
target_link_libraries(remul_client_fixture PUBLIC remul::client remul_test_support GTest::gmock)

remul_test(cpp_client_test
  SOURCES connection_test.cc matmul_test.cc ops_test.cc remote_tensor_test.cc
    service_test.cc submit_test.cc transfer_test.cc views_test.cc
  LIBRARIES remul_client_fixture remul_proto)
add_dependencies(cpp_client_test quickstart)
