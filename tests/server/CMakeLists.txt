add_library(remul_server_testing STATIC fake_device.cc fake_kernels.cc reference.cc test_devices.cc)
target_link_libraries(remul_server_testing PUBLIC remul_scheduler GTest::gtest PRIVATE Eigen3::Eigen)

file(GLOB_RECURSE server_tests CONFIGURE_DEPENDS *_test.cc)
remul_test(server_test
  SOURCES ${server_tests}
  LIBRARIES remul_server_testing remul_service)

add_library(remul_tsan_mutex OBJECT EXCLUDE_FROM_ALL tsan_mutex.cc)
target_link_libraries(remul_tsan_mutex PRIVATE remul_common)
if(REMUL_SANITIZE STREQUAL "thread")
  target_link_libraries(server_test PRIVATE remul_tsan_mutex)
endif()

add_library(remul_faulty_disk MODULE faulty_disk.cc)
target_link_libraries(remul_faulty_disk PRIVATE absl::base ${CMAKE_DL_LIBS})

# The loader takes a library that is already loaded for any with the same soname.
add_library(remul_fake_gpu MODULE fake_module.cc)
target_link_libraries(remul_fake_gpu PRIVATE remul_server_testing)
target_link_options(remul_fake_gpu PRIVATE LINKER:-soname,libremul_cuda.so LINKER:--exclude-libs,ALL)
