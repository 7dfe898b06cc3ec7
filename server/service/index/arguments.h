#ifndef REMUL_SERVER_SERVICE_INDEX_ARGUMENTS_H_
#define REMUL_SERVER_SERVICE_INDEX_ARGUMENTS_H_

// The tensors of an index's calls, which the host reads and writes itself. It
// checks values only in its own copy, since a client can change a region. An
// error's message starts with `field`.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "remul/v1/gemm_service.pb.h"
#include "server/service/call.h"
#include "server/service/decoder.h"
#include "server/service/durable/copier.h"

namespace remul::server {

// An error's message starts with the name of a field.
absl::StatusOr<IndexFormat> DecodeFormat(int dim, v1::Metric metric,
                                         v1::DataType type);
// Leaves out the name and the generation.
void Describe(const StoredIndex& index, v1::IndexInfo& info);

// Of i64, with one axis.
absl::StatusOr<View> DecodeIntegers(const char* field,
                                    const v1::Tensor& message,
                                    Decoder& decoder);
// Of floats, with two axes.
absl::StatusOr<View> DecodeVectors(const char* field, const v1::Tensor& message,
                                   Decoder& decoder);
absl::Status CheckWidth(const char* field, const View& vectors,
                        const IndexFormat& format);

// `copier` may be null unless the tensor is a stored one.
absl::StatusOr<std::vector<int64_t>> ReadIntegers(const View& integers,
                                                  Copier* copier);
// Calls `use` with each of `rows`, counted from the first of them. Its error is
// passed on as that of the row.
absl::Status ReadVectors(
    const char* field, const View& vectors, Range rows, Copier* copier,
    absl::FunctionRef<absl::Status(int64_t, std::span<float>)> use);

// An output that is returned inline or written to a region.
class HostOutput {
 public:
  // `result` outlives it. `response_bytes` counts what is inline so far.
  static absl::StatusOr<HostOutput> Decode(
      const char* field, const v1::Output& message, DType dtype,
      std::span<const int64_t> shape, Decoder& decoder,
      const CallContext& context, int64_t& response_bytes,
      v1::OutputResult& result);

  int64_t bytes() const { return layout_.bytes(); }
  // Memory for the elements in row-major order, until Deliver.
  template <typename T>
  T* Allocate() {
    packed_.resize(layout_.bytes());
    return reinterpret_cast<T*>(packed_.data());
  }
  void Deliver();

 private:
  HostOutput(Layout layout, v1::OutputResult& result)
      : layout_(std::move(layout)), result_(&result) {}

  Layout layout_;
  v1::OutputResult* result_;
  std::optional<View> region_;
  std::string packed_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_INDEX_ARGUMENTS_H_
