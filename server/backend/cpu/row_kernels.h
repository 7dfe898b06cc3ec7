#ifndef REMUL_SERVER_BACKEND_CPU_ROW_KERNELS_H_
#define REMUL_SERVER_BACKEND_CPU_ROW_KERNELS_H_

// The row operations, carried out at once in host memory.

#include "server/backend/row_operations.h"

namespace remul::server {

void HostMapRows(const RowPass& pass);
void HostAttend(const Attention& attention);
void HostPool(const Pooling& pooling);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_ROW_KERNELS_H_
