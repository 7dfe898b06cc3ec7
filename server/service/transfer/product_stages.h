#ifndef REMUL_SERVER_SERVICE_TRANSFER_PRODUCT_STAGES_H_
#define REMUL_SERVER_SERVICE_TRANSFER_PRODUCT_STAGES_H_

#include "absl/functional/function_ref.h"
#include "server/service/transfer/tiled_op.h"

namespace remul::server {

// Says how a tiled op finds a view that has the given axes of the op.
using FindOperand =
    absl::FunctionRef<absl::StatusOr<TiledOperand>(const View&, Dims axes)>;

// What its multiplications alone should take.
double ArithmeticSeconds(const GemmDesc& desc, const DeviceTraits& traits);

// Adds the stages of a product that is not empty and has no gathers, keeping up
// to `kept_bytes` on the device. It is rounded once, however it is cut.
absl::Status AddProductStages(Pipeline& pipeline, OutputId id,
                              const GemmTask& task, FindOperand find,
                              const TiledOperand& d, int64_t kept_bytes);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_PRODUCT_STAGES_H_
