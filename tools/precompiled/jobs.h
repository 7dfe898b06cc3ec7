#ifndef REMUL_TOOLS_PRECOMPILED_JOBS_H_
#define REMUL_TOOLS_PRECOMPILED_JOBS_H_

#include "server/job/job_builder.h"
#include "server/scheduler/scheduler.h"
#include "tools/precompiled/base.h"

#endif  // REMUL_TOOLS_PRECOMPILED_JOBS_H_
