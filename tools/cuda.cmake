# Enables CUDA if there is a toolkit that can build remul. Else it says why, and turns REMUL_CUDA off.

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Building for the CPU alone: no nvcc was found that works with this C++ compiler")
  set(REMUL_CUDA OFF)
  return()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_says)
string(REGEX MATCH "release ([0-9]+\\.[0-9]+)" nvcc_release "${nvcc_says}")
set(nvcc_release ${CMAKE_MATCH_1})
if(nvcc_release AND nvcc_release VERSION_LESS 12.0)
  message(WARNING "Building for the CPU alone: ${CMAKE_CUDA_COMPILER} is of CUDA ${nvcc_release}, "
    "and the GPU back end needs 12.0 or later. To use another, set CUDACXX and remove the build folder.")
  set(REMUL_CUDA OFF)
  return()
endif()

# Machine code for each generation, and PTX for those to come.
if(NOT DEFINED ENV{CUDAARCHS})
  set(architectures 75 80-real 90-real)
  if(nvcc_release VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# CMake 3.25.1 does not know the flag yet.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
# And it fails without this library, which remul does not use and new toolkits lack.
if(CMAKE_VERSION VERSION_LESS 3.26)
  add_library(CUDA::nvToolsExt INTERFACE IMPORTED)
endif()
find_package(CUDAToolkit 12 REQUIRED)
