#ifndef REMUL_CLIENT_CPP_REQUEST_H_
#define REMUL_CLIENT_CPP_REQUEST_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "client/cpp/exchange.h"
#include "client/cpp/packing.h"
#include "client/cpp/stored.h"
#include "remul/matmul.h"

namespace remul::internal {

// Handles that stand in for followed names, by name.
using Snapshots = absl::flat_hash_map<std::string, std::shared_ptr<Stored>>;

// Sets `message` to the type and shape of `geometry`, laid out by `strides`,
// which are not negative, from `offset`.
void SetLayout(const Geometry& geometry, std::span<const int64_t> strides,
               int64_t offset, v1::Layout& message);

// One attempt at a call. Its message is complete but for the host arrays, which
// it lists for a lane to place. The operands must outlive it.
class Request : public Exchange {
 public:
  // An operand as this attempt sees it.
  struct Source {
    Geometry geometry;
    // On the host: element (0, 0, ...).
    const std::byte* data = nullptr;
    // On the server: the tensor, and what it is taken to be.
    const Stored* stored = nullptr;
    std::optional<Stored::Version> version;
  };

  // A host array to send. The lane fills `message`.
  struct Input {
    const std::byte* data;
    Geometry geometry;
    Packing packing;
    v1::Tensor* message;
    // The first input that is this very array, which may be this one.
    int original;
    // The output to which it is added as C, or -1.
    int accumulates_into;
  };

  // An output of an op. If it is fetched, the lane says in `message` how, and
  // afterwards copies it to Destination().
  struct Output {
    int op;
    int number;
    v1::Output* message;
    // The shape that the caller sees, which may lack axes of size 1.
    Dims shape;
    // The type and shape on the wire, and the strides on the host.
    Geometry geometry;
    bool fetch;
    // The caller's `out`, if there is one.
    std::byte* data = nullptr;
    // The result, if it is fetched and there is no `out`.
    Array array;
  };

  explicit Request(Deadline deadline, const Snapshots* snapshots = nullptr)
      : Exchange(deadline), snapshots_(snapshots) {}

  // Checks an operand. `field` names it in errors.
  absl::StatusOr<Source> Resolve(const char* field, const Operand& operand);
  void AddInput(const Source& source, v1::Tensor& message,
                int accumulates_into = -1);
  // Returns the output's index.
  int AddOutput(Output output);

  std::span<Input> inputs() { return inputs_; }
  std::span<Output> outputs() { return outputs_; }
  // The operands that follow a name.
  std::span<Stored* const> followers() const { return followers_; }
  // The device of the first stored operand.
  std::optional<int> home_device() const { return home_device_; }

  // True if the call stores, swaps or drops a name.
  bool ChangesNames();
  // The field in which the call must name a lease, if it needs one.
  std::string* LeaseField();

  // The server's word on `output`.
  const v1::OutputResult& ResultOf(const Output& output);
  // Element (0, 0, ...) of the memory for a fetched output, made if need be.
  static absl::StatusOr<std::byte*> Destination(Output& output);
  // Tells the followers which generations the server used.
  void NoteGenerations();

 private:
  const Snapshots* const snapshots_;
  absl::InlinedVector<Input, 2> inputs_;
  absl::InlinedVector<Output, 1> outputs_;
  absl::InlinedVector<Stored*, 2> followers_;
  absl::flat_hash_map<const std::byte*, int> input_by_address_;
  std::optional<int> home_device_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_H_
