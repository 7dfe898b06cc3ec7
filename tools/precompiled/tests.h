#ifndef REMUL_TOOLS_PRECOMPILED_TESTS_H_
#define REMUL_TOOLS_PRECOMPILED_TESTS_H_

#include <gmock/gmock.h>

#include "remul/client.h"
#include "tools/precompiled/base.h"

#endif  // REMUL_TOOLS_PRECOMPILED_TESTS_H_
