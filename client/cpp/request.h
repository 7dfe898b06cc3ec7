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
#include "client/cpp/signature.h"
#include "client/cpp/staging.h"
#include "client/cpp/stored.h"
#include "remul/matmul.h"

namespace remul::internal {

class ChainOps;
class Repeats;

// Handles that stand in for followed names, by name.
using Snapshots = absl::flat_hash_map<std::string, std::shared_ptr<Stored>>;

// `status`, with the place where it arose before its message.
absl::Status Within(absl::string_view place, const absl::Status& status);

// True if `strides` lay out `shape` in row-major order without gaps.
bool IsPacked(const Dims& shape, std::span<const int64_t> strides);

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
    // In this request: the index of the output.
    int output = -1;
  };

  // Where the local lane puts a host array: in place if `region` is set, else
  // at `offset` in block() if that is not negative.
  struct Place {
    Region* region = nullptr;
    int64_t offset = -1;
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
    Place place;
  };

  // What an output has in common with that of a repeated call.
  struct OutputForm {
    int op;
    int number;
    // The shape that the caller sees, which may lack axes of size 1.
    Dims shape;
    // The type and shape on the wire, and the strides on the host.
    Geometry geometry;
    bool fetch;
    // The caller has asked for it to be stored.
    bool keep;
    Place place;
  };

  // An output of an op. If it is fetched, the lane says in `message` how, and
  // afterwards copies it to Destination().
  struct Output : OutputForm {
    Output(const OutputForm& form, std::byte* data, v1::Output* message)
        : OutputForm(form), data(data), message(message) {}

    // The caller's `out`, if there is one.
    std::byte* data;
    // Null in a request that was recalled.
    v1::Output* message;
    // The result, if it is fetched and there is no `out`.
    std::optional<Array> array;
  };

  // `repeats` are those of the lane that is to send it, which must outlive it.
  explicit Request(Deadline deadline, Repeats* repeats = nullptr,
                   const Snapshots* snapshots = nullptr)
      : Exchange(deadline), repeats_(repeats), snapshots_(snapshots) {}

  // A call may first sign all its arguments. If Recall then knows them, the
  // request is complete without a message.
  bool may_recall() const {
    return repeats_ != nullptr &&
           (snapshots_ == nullptr || snapshots_->empty());
  }
  Signature& signature() { return signature_; }
  void Sign(const Operand& operand);
  bool Recall();

  // The chain whose values its operands may be, or null.
  const ChainOps* chain() const { return chain_; }
  void set_chain(const ChainOps* chain) { chain_ = chain; }

  // Checks an operand. `field` names it in errors.
  absl::StatusOr<Source> Resolve(const char* field, const Operand& operand);
  // All of the output at `index`, as the caller sees it.
  Source SourceOf(int index) const;
  // True if `source` is all of an output, in its order, whatever its axes.
  bool IsWholeOutput(const Source& source) const;
  // An output that is read is no longer fetched, unless it has an `out`.
  void AddInput(const Source& source, v1::Tensor& message,
                int accumulates_into = -1);
  void AddOutput(const OutputForm& form, std::byte* data, v1::Output* message) {
    outputs_.emplace_back(form, data, message);
  }

  std::span<Input> inputs() { return inputs_; }
  std::span<Output> outputs() { return outputs_; }
  int last_output() const { return static_cast<int>(outputs_.size()) - 1; }
  // What the local lane copies its host arrays through.
  Staging::Block& block() { return block_; }
  // The operands that follow a name.
  std::span<Stored* const> followers() const { return followers_; }
  // The device of the first stored operand.
  std::optional<int> home_device() const { return home_device_; }

  // True if the call stores, swaps or drops a name.
  bool ChangesNames();
  // True unless the server may have changed a name or the caller's memory.
  bool LeftNoTrace();
  // The field in which the call must name a lease, if it needs one.
  std::string* LeaseField();

  // The server's word on `output`.
  const v1::OutputResult& ResultOf(const Output& output);
  // Element (0, 0, ...) of the memory for a fetched output, made if need be.
  static absl::StatusOr<std::byte*> Destination(Output& output);
  // Tells the followers which generations the server used.
  void NoteGenerations();

 private:
  Source SourceOf(const RemoteTensor& tensor);

  Repeats* const repeats_;
  const Snapshots* const snapshots_;
  const ChainOps* chain_ = nullptr;
  Staging::Block block_;
  absl::InlinedVector<Input, 2> inputs_;
  absl::InlinedVector<Output, 1> outputs_;
  absl::InlinedVector<Stored*, 2> followers_;
  absl::flat_hash_map<const std::byte*, int> input_by_address_;
  std::optional<int> home_device_;
  Signature signature_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_H_
