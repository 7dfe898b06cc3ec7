# The release's C++ example, built against today's client. Without git's history there is none.
file(STRINGS COMMIT commit)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS COMMIT)
execute_process(COMMAND git show ${commit}:examples/quickstart.cc
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE source RESULT_VARIABLE status ERROR_QUIET)
if(status EQUAL 0)
  file(CONFIGURE OUTPUT quickstart.cc CONTENT "@source@" @ONLY)
  add_executable(released_quickstart ${CMAKE_CURRENT_BINARY_DIR}/quickstart.cc)
  target_link_libraries(released_quickstart PRIVATE remul::client)
endif()
