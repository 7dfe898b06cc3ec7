add_executable(behaviour_driver driver.cc)
target_link_libraries(behaviour_driver PRIVATE remul::client remul_common)
