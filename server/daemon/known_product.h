#ifndef REMUL_SERVER_DAEMON_KNOWN_PRODUCT_H_
#define REMUL_SERVER_DAEMON_KNOWN_PRODUCT_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "remul/v1/op.pb.h"
#include "server/core/gemm_types.h"

namespace remul::server {

// A small product of whole numbers, whose result is exact in every type.
class KnownProduct {
 public:
  // One for each combination of types, and for real floats another with a bias
  // and a ReLU.
  static std::vector<KnownProduct> OfEveryType();

  const std::string& name() const { return name_; }
  const v1::Gemm& gemm() const { return gemm_; }
  // An error names the first element of `result` that is wrong.
  absl::Status Check(const std::string& result) const;

 private:
  KnownProduct(GemmTypes types, bool epilogue);

  DType result_type_;
  std::string name_;
  v1::Gemm gemm_;
  std::vector<Scalar> expected_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_KNOWN_PRODUCT_H_
