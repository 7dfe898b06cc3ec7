# Optimised, unlike the tests, because it fills and compares large arrays.
add_library(remul_client_fixture STATIC fixture.cc relay.cc)
target_link_libraries(remul_client_fixture PUBLIC remul::client remul_test_support GTest::gmock)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc)
remul_test(cpp_client_test SOURCES ${sources}
  LIBRARIES remul_client_fixture remul_proto)
add_executable(host_program base/host_program.cc)
target_link_libraries(host_program PRIVATE remul::client absl::strings)
add_dependencies(cpp_client_test host_program quickstart)
