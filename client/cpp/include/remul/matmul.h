#ifndef REMUL_MATMUL_H_
#define REMUL_MATMUL_H_

// What goes into a product, and what comes out.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "remul/array.h"
#include "remul/remote_tensor.h"
#include "remul/view.h"

namespace remul {

// An input: host memory, which is borrowed, or a tensor on the server.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-constructor): each of these is an operand as it is.
  Operand(View view) : value_(std::move(view)) {}
  Operand(const MutableView& view) : value_(View(view)) {}
  Operand(const Array& array) : value_(array.view()) {}
  Operand(RemoteTensor tensor) : value_(std::move(tensor)) {}
  // NOLINTEND(*-explicit-constructor)

  // Exactly one of these is not null.
  const View* host() const { return std::get_if<View>(&value_); }
  const RemoteTensor* remote() const {
    return std::get_if<RemoteTensor>(&value_);
  }

 private:
  std::variant<View, RemoteTensor> value_;
};

// For D = alpha * A @ B + beta * C.
struct MatmulOptions {
  double alpha = 1;
  // Default: 1 with `c`, else 0.
  std::optional<double> beta;
  // Of D's type; broadcasts to D's shape.
  std::optional<Operand> c;
  // Receives D, and has exactly its shape. It may be `c`, or overlap any input.
  std::optional<MutableView> out;
  // D's type. Default: that of `out`, else that of A.
  std::optional<DType> out_dtype;
  // Keeps D on the server. It is then fetched only if `out` is given too.
  bool keep = false;
  // The index of the device to use. Default: the server chooses.
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

// One product of several. Its `device` and `timeout` must be left unset.
struct Product {
  Operand a;
  Operand b;
  MatmulOptions options;
};

// What holds for a whole request.
struct CallOptions {
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

// How the server ran a request.
struct CallReport {
  int device = 0;
  // From admission until it began.
  int64_t queue_ns = 0;
  // From then until it ended. Copying and computing overlap within this time.
  int64_t run_ns = 0;
  // 0 for a small request, whose copies count as computing.
  int64_t copy_ns = 0;
  int64_t compute_ns = 0;
  // How many requests ran as one, this one included.
  int merged = 0;
  // Each name that it read, and the generation that the name held.
  std::vector<std::pair<std::string, uint64_t>> generations;
};

struct MatmulResult {
  // D, in private memory. Holds no elements if `out` or `keep` was given.
  Array array;
  // D, if `keep` was given.
  std::optional<RemoteTensor> kept;
  CallReport report;
};

}  // namespace remul

#endif  // REMUL_MATMUL_H_
