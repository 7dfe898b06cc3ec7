#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_EMULATION_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_EMULATION_H_

#include <cstdint>
#include <optional>

#include "server/executor/emulator.h"
#include "server/executor/ops/program/launcher.h"

namespace remul::server {

// The scratch for those of a program's products that are better emulated in a
// batch of `rows`, and need no more than `limit`.
int64_t EmulatorBytes(const BoundProgram& bound, int64_t rows,
                      const DeviceTraits& traits, int64_t limit);

// Nothing unless the instruction is such a product for `rows`.
std::optional<EmulatedTile> EmulatedTileOf(const Launcher& launcher,
                                           const Instruction& instruction,
                                           Range rows, int64_t limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_EMULATION_H_
