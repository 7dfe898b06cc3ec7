add_executable(quickstart quickstart.cc)
target_link_libraries(quickstart PRIVATE remul::client)
