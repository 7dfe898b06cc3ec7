#ifndef REMUL_CLIENT_BLAS_RANK_UPDATE_H_
#define REMUL_CLIENT_BLAS_RANK_UPDATE_H_

// syrk, herk, syr2k and her2k.
//
// Each matrix goes up once, in panels along k, and the next ones are copied
// while the server multiplies one. The sums stay there until the last. They are
// strips of rows that cover the triangle and little of the rest.

#include "absl/status/status.h"
#include "client/blas/call.h"
#include "client/blas/operands.h"
#include "remul/client.h"

namespace remul::blas {

Cost CostOfRankUpdate(const Call& call);

// C is not touched until all the sums have arrived.
absl::Status SendRankUpdate(const Client& client, const Call& call);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_RANK_UPDATE_H_
