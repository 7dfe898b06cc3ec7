#ifndef REMUL_SERVER_BACKEND_PRODUCT_GROUP_H_
#define REMUL_SERVER_BACKEND_PRODUCT_GROUP_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "server/core/gemm_types.h"

namespace remul::server {

// Products of any sizes, for one launch. Each is
// d = activation(alpha * a @ b + bias), and is rounded once.
struct ProductGroup {
  // As many as a launch has room for among its arguments.
  static constexpr int kMostProducts = 64;
  // Each tile of d, of this many rows and columns, is summed by one worker.
  static constexpr int kTileSide = 64;

  struct Product {
    // In device memory. They need be aligned only to their elements.
    const std::byte* a;
    const std::byte* b;
    // These may be in pinned memory. d is row-major, and the bias is null or n
    // packed elements of d's type.
    std::byte* d;
    const std::byte* bias;
    int32_t m;
    int32_t n;
    int32_t k;
    // Elements between rows; or, if negative, between columns.
    int32_t a_leading;
    int32_t b_leading;
    int32_t d_leading;
  };

  // f16, bf16, f32 or f64; and the same, or f32 for the first two.
  DType input;
  DType result;
  double alpha;
  Activation activation;
  std::span<const Product> products;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_PRODUCT_GROUP_H_
