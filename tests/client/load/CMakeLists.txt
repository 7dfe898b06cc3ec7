remul_test(load_test
  SOURCES command_test.cc parts_test.cc
  LIBRARIES remul_load remul_proto_grpc remul_test_support nlohmann_json::nlohmann_json)
add_dependencies(load_test remul-load)
