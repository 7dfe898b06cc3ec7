#ifndef REMUL_TOOLS_PRECOMPILED_CLIENT_H_
#define REMUL_TOOLS_PRECOMPILED_CLIENT_H_

#include "client/cpp/request/request.h"
#include "client/cpp/session/session.h"
#include "remul/client.h"
#include "tools/precompiled/base.h"

#endif  // REMUL_TOOLS_PRECOMPILED_CLIENT_H_
