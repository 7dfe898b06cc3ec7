# Run by CPack: makes the .deb depend on the packages that its programs load.

set(staged ${CPACK_TEMPORARY_DIRECTORY}/usr)
set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(WRITE ${scratch}/debian/control "")
execute_process(
  COMMAND dpkg-shlibdeps -O --warnings=0
    ${staged}/bin/remuld ${staged}/bin/remul-load ${staged}/lib/libremul_blas_client.so
  WORKING_DIRECTORY ${scratch}
  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
