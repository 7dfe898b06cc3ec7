#ifndef REMUL_TOOLS_PRECOMPILED_SERVER_TESTS_H_
#define REMUL_TOOLS_PRECOMPILED_SERVER_TESTS_H_

#include <gmock/gmock.h>

#include "tools/precompiled/jobs.h"

#endif  // REMUL_TOOLS_PRECOMPILED_SERVER_TESTS_H_
