#ifndef REMUL_SERVER_PROGRAM_COST_H_
#define REMUL_SERVER_PROGRAM_COST_H_

#include "server/backend/device.h"
#include "server/program/program.h"

namespace remul::server {

// Sets the cost of each instruction, and of all together.
void EstimateCosts(Program& program, const DeviceTraits& traits);

}  // namespace remul::server

#endif  // REMUL_SERVER_PROGRAM_COST_H_
