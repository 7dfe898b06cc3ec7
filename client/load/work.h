#ifndef REMUL_CLIENT_LOAD_WORK_H_
#define REMUL_CLIENT_LOAD_WORK_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "remul/dtype.h"

namespace remul::load {

// One kind of call: `batch` matrices of m x k, times one of k x n; or `rows`
// through a stored program; or `rows` queries of an index.
struct Work {
  std::string name;
  double weight = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  DType dtype = DType::kBF16;
  DType out_dtype = DType::kBF16;
  // B stays on the server, and is not sent with each call.
  bool stored = true;
  // The arrays come from Client::Empty.
  bool shared = false;

  // Both are empty for a product.
  std::string program;
  std::string index;
  int64_t top_k = 10;
  int64_t rows = 1;
  // The rows of each sequence; 0 makes them all one.
  int64_t length = 0;
  // Integer inputs are below this.
  int64_t ids = 2;
  // Those of one call; see MeasureProgram and MeasureSearch.
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;

  bool is_product() const { return program.empty() && index.empty(); }
  int64_t sequences() const {
    return length == 0 ? 1 : (rows + length - 1) / length;
  }
  // "MxNxK".
  std::string shape() const;
  int64_t a_bytes() const {
    return input_bytes + batch * m * k * SizeOf(dtype);
  }
  int64_t b_bytes() const { return k * n * SizeOf(dtype); }
  int64_t out_bytes() const {
    return output_bytes + batch * m * n * SizeOf(out_dtype);
  }
  double flops() const {
    return (IsComplex(dtype) ? 8 : 2) * static_cast<double>(batch * m * n) *
           static_cast<double>(k);
  }
  int64_t moved_bytes() const {
    return a_bytes() + out_bytes() + (stored ? 0 : b_bytes());
  }
};

// From the keys of a mix's entry, which are also flags, and their text.
absl::StatusOr<Work> ParseWork(
    const std::map<std::string, std::string>& fields);

// From the text of a mix.
absl::StatusOr<std::vector<Work>> ParseMix(const std::string& text);
absl::StatusOr<std::vector<Work>> ReadMix(const std::string& path);

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_WORK_H_
