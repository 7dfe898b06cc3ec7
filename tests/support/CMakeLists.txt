add_library(remul_test_support STATIC child_process.cc daemon_process.cc loopback.cc)
target_link_libraries(remul_test_support PUBLIC remul_common)

add_library(remul_late_threads MODULE late_threads.cc)
target_link_libraries(remul_late_threads PRIVATE ${CMAKE_DL_LIBS})

add_library(remul_unknown_cpu MODULE unknown_cpu.cc)
target_link_libraries(remul_unknown_cpu PRIVATE PkgConfig::OpenBLAS)
