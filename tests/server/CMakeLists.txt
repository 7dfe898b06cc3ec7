add_library(remul_server_testing STATIC fake_device.cc reference.cc test_devices.cc)
target_link_libraries(remul_server_testing PUBLIC remul_scheduler GTest::gtest)

remul_test(server_test
  SOURCES executor_test.cc reference_test.cc scheduler_test.cc store_test.cc tiling_test.cc
  LIBRARIES remul_server_testing)
