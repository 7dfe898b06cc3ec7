# Every build can check these sources, but only one with Clang's ASan can run them.
add_library(remul_fuzzing STATIC EXCLUDE_FROM_ALL rig.cc)
target_link_libraries(remul_fuzzing PUBLIC remul_transport)

foreach(name request local_lane stream)
  add_library(remul_fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(remul_fuzz_${name} PUBLIC remul_fuzzing)
  if(REMUL_SANITIZE MATCHES "address")
    add_executable(fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE remul_fuzz_${name})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()
