remul_test(common_test SOURCES layout_test.cc ring_test.cc LIBRARIES remul_common)
