remul_test(blas_test
  SOURCES estimator_test.cc ${PROJECT_SOURCE_DIR}/client/blas/estimator.cc
  LIBRARIES remul::client remul_common)
