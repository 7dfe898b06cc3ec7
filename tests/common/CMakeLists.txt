remul_test(common_test SOURCES cgroup_test.cc layout_test.cc ring_test.cc LIBRARIES remul_common)
