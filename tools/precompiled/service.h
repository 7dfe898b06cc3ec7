#ifndef REMUL_TOOLS_PRECOMPILED_SERVICE_H_
#define REMUL_TOOLS_PRECOMPILED_SERVICE_H_

#include "server/service/ops/kinds.h"
#include "server/service/service.h"
#include "tools/precompiled/jobs.h"

#endif  // REMUL_TOOLS_PRECOMPILED_SERVICE_H_
