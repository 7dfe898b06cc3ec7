find_package(GTest CONFIG REQUIRED)

# A GoogleTest program, bin/NAME. `./dev test` runs every bin/*_test.
function(remul_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Test bodies are slow to optimise and gain nothing by it. No part of a program that ships may
  # do this: the linker would give all of it that part's slow copies of inline functions.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(support)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(client/cpp)
add_subdirectory(client/behaviour)
add_subdirectory(client/blas)
add_subdirectory(client/load)
add_subdirectory(integration)
add_subdirectory(release)
add_subdirectory(fuzz)
add_subdirectory(bench)
