add_library(remul_load STATIC
  driver.cc operands.cc output.cc program_calls.cc projection.cc runner.cc search_calls.cc stats.cc work.cc)
target_include_directories(remul_load PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(remul_load
  PUBLIC remul::client absl::str_format absl::strings
  PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)

add_executable(remul-load main.cc)
target_link_libraries(remul-load PRIVATE remul_load CLI11::CLI11 absl::synchronization)
