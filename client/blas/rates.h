#ifndef REMUL_CLIENT_BLAS_RATES_H_
#define REMUL_CLIENT_BLAS_RATES_H_

// Whether sending a product pays.

#include "absl/status/statusor.h"
#include "client/blas/gemm.h"
#include "remul/client.h"

namespace remul::blas {

constexpr DType ToDType(Type type) {
  constexpr DType kTypes[] = {DType::kF32, DType::kF64, DType::kC64,
                              DType::kC128};
  return kTypes[static_cast<int>(type)];
}

// The speeds for one type, each by the second.
struct Rates {
  // Times a product on each side.
  static absl::StatusOr<Rates> Measure(const Client& client, Type type,
                                       const OwnGemm& own);

  // For a product that moves `bytes` in all.
  bool Pays(double flops, double bytes) const {
    // The estimates are rough, and a tie is better run at home.
    constexpr double kMargin = 1.25;
    return kMargin * (bytes / link_bytes + flops / server_flops) <
           flops / own_flops;
  }

  double own_flops;
  double server_flops;
  // The client's own copies count too.
  double link_bytes;
};

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_RATES_H_
