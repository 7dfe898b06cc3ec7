#ifndef REMUL_SERVER_PROGRAM_ARENA_H_
#define REMUL_SERVER_PROGRAM_ARENA_H_

#include "server/program/program.h"

namespace remul::server {

// Gives each of the arena's buffers its start, and the arena its size. Buffers
// that are never needed at once share memory. Inputs are needed from before the
// first instruction, and outputs until after the last.
void PlanArena(Program& program);

}  // namespace remul::server

#endif  // REMUL_SERVER_PROGRAM_ARENA_H_
