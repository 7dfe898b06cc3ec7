# What a program preloads. It needs only the C library, so that it forces no
# other library, not even a C++ runtime, on the program.
add_library(remul_blas SHARED dispatch.cc own_blas.cc shim.cc)
target_include_directories(remul_blas PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(remul_blas PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(remul_blas PRIVATE ${CMAKE_DL_LIBS})

# What that loads, from its own folder, for the first product that is large.
add_library(remul_blas_client MODULE
  allocator.cc estimator.cc offload.cc precision.cc product.cc rank_update.cc rates.cc
  triangular.cc)
target_link_libraries(remul_blas_client PRIVATE remul::client remul_common ${CMAKE_DL_LIBS})
add_dependencies(remul_blas remul_blas_client)

foreach(target remul_blas remul_blas_client)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${target}.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,defs)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
endforeach()
