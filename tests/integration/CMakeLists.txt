add_library(remul_wire_testing STATIC wire_client.cc)
target_link_libraries(remul_wire_testing PUBLIC remul_proto_grpc remul_wire remul_server_testing)

remul_test(contract_test
  SOURCES contract_backward_test.cc contract_cases_test.cc contract_chain_test.cc
          contract_repeat_test.cc contract_rig.cc contract_sweep_test.cc contract_top_k_test.cc
          contract_wire_test.cc contract_program_test.cc program_model.cc
  LIBRARIES remul_daemon remul_client remul_wire_testing)

remul_test(flags_test SOURCES flags_test.cc LIBRARIES remul_daemon)

remul_test(daemon_test
  SOURCES bad_input_test.cc lifetime_test.cc operation_test.cc shutdown_test.cc
  LIBRARIES remul_daemon remul_test_support remul_wire_testing)
add_dependencies(daemon_test remuld)
