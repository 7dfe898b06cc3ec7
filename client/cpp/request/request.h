#ifndef REMUL_CLIENT_CPP_REQUEST_REQUEST_H_
#define REMUL_CLIENT_CPP_REQUEST_REQUEST_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "client/cpp/base/packing.h"
#include "client/cpp/request/exchange.h"
#include "client/cpp/request/references.h"
#include "client/cpp/request/signature.h"
#include "remul/array.h"

namespace remul {
class Operand;
}  // namespace remul

namespace remul::internal {

class Request;

// What decides which daemons can run a call. The operands must outlive it.
struct Placement {
  // The tensors and programs that it uses, or that its result is to lie beside.
  absl::InlinedVector<const StoredRef*, 4> stored;
  // It belongs on the client's home daemon, as it leaves a tensor there.
  bool stores = false;
};

// The arguments of a call, from which a request is made for each attempt.
class Call {
 public:
  virtual ~Call() = default;

  // Checks them, and fills `request`.
  virtual absl::Status Encode(Request& request) const = 0;
  // A call that is worth preparing adds them all to the request's signature.
  virtual void Sign(Request& /*request*/) const {}

  // From a request that is signed or encoded, and never sent.
  Placement placement() const;
};

// Handles that stand in for followed names, by name.
using Snapshots = absl::flat_hash_map<std::string, std::shared_ptr<TensorRef>>;

// `status`, with the place where it arose before its message.
absl::Status Within(absl::string_view place, const absl::Status& status);

// Sets `message` to the type and shape of `geometry`, laid out by `strides`,
// which are not negative, from `offset`.
void SetLayout(const Geometry& geometry, std::span<const int64_t> strides,
               int64_t offset, v1::Layout& message);

// One attempt at a call. Once encoded, its message is complete but for the host
// arrays, which it lists for a lane to place.
class Request : public Exchange {
 public:
  // An operand as this attempt sees it.
  struct Source {
    Geometry geometry;
    // On the host: element (0, 0, ...).
    const std::byte* data = nullptr;
    // On the server: the tensor, and what it is taken to be.
    const TensorRef* stored = nullptr;
    std::optional<TensorRef::Version> version;
    // In this request: the index of the output.
    int output = -1;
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

  // What an output has in common with that of its prepared call.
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
    // It has the largest elements of an f16 result.
    bool may_overflow = false;
    // Set by a lane that shares memory: the server writes to the caller's own,
    // or else at `staged_at` in the lane's if that is not negative.
    bool in_place = false;
    int64_t staged_at = -1;
  };

  // An output of an op. If it is fetched, the lane says in `message` how, and
  // afterwards copies it to Destination().
  struct Output : OutputForm {
    Output(const OutputForm& form, std::byte* data, v1::Output* message)
        : OutputForm(form), data(data), message(message) {}

    // The caller's `out`, if there is one.
    std::byte* data;
    // Null in a request made from a prepared call.
    v1::Output* message;
    // The result, if it is fetched and there is no `out`.
    std::optional<Array> array;
  };

  // Where op number `reader` reads an earlier output.
  struct Link {
    int reader;
    v1::OpOutput* message;
  };

  // `call` and `snapshots` must outlive it.
  Request(const Call& call, Deadline deadline, const Snapshots& snapshots)
      : Exchange(deadline), call_(call), snapshots_(snapshots) {}

  // A lane begins with Encode, unless Sign leads it to a prepared call. A
  // second Encode does nothing.
  Signature& Sign();
  absl::Status Encode();

  // These two are for Call::Sign.
  Signature& signature() { return signature_; }
  void Sign(const Operand& operand);

  // Lets operands be the values of the chain `serial`. `outputs` has the index
  // of each among this request's, or -1.
  void set_chain(int64_t serial, std::span<const int> outputs) {
    chain_ = serial;
    chain_outputs_ = outputs;
  }

  // Notes that it runs `program`, and returns what that is taken to be.
  const ProgramInfo& Follow(ProgramRef& program);
  // Null unless it runs one.
  ProgramRef* program() const { return program_; }
  const ProgramRef::Info& program_info() const { return program_info_; }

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
    placement_.stores |= form.keep;
  }

  std::span<Input> inputs() { return inputs_; }
  std::span<Output> outputs() { return outputs_; }
  int last_output() const { return static_cast<int>(outputs_.size()) - 1; }
  std::span<const Link> links() const { return links_; }
  // A call adds what does not follow from its operands and outputs.
  Placement& placement() { return placement_; }
  // The operands that follow a name.
  std::span<TensorRef* const> followers() const { return followers_; }
  // True if the server is to see handles in their place.
  bool has_snapshots() const { return !snapshots_.empty(); }
  // The device of the first stored operand.
  std::optional<int> home_device() const { return home_device_; }

  // True if the call stores, swaps or drops a name.
  bool ChangesNames();
  // True unless the server may have changed a name or the caller's memory.
  bool LeftNoTrace();
  // The field in which the call must name a lease, if it needs one.
  std::string* LeaseField();

  // Gives a handle to each unnamed tensor that the call is to leave.
  void ChooseHandles();
  // Those handles. They are to be freed if the call fails.
  std::span<const std::string> chosen_handles() const { return chosen_; }
  // The handles that are to be freed however it ends.
  std::vector<std::string>& temporaries() { return temporaries_; }
  // Chooses one more of those.
  const std::string& NewTemporary();

  // The server's word on `output`.
  const v1::OutputResult& ResultOf(const Output& output);
  // Element (0, 0, ...) of the memory for a fetched output, made if need be.
  static absl::StatusOr<std::byte*> Destination(Output& output);
  // Tells the followers which generations the server used.
  void NoteGenerations();

  // For a request that nobody waits for. Finish may destroy it.
  void set_done(Done done) { done_ = std::move(done); }
  void Finish(absl::Status status) {
    Done(std::move(done_))(std::move(status));
  }

 private:
  Source SourceOf(const StoredView& view);

  const Call& call_;
  const Snapshots& snapshots_;
  bool encoded_ = false;
  Placement placement_;
  ProgramRef* program_ = nullptr;
  ProgramRef::Info program_info_;
  Done done_;
  int64_t chain_ = 0;
  std::span<const int> chain_outputs_;
  absl::InlinedVector<Input, 2> inputs_;
  absl::InlinedVector<Output, 1> outputs_;
  absl::InlinedVector<Link, 1> links_;
  absl::InlinedVector<TensorRef*, 2> followers_;
  absl::flat_hash_map<const std::byte*, int> input_by_address_;
  std::optional<int> home_device_;
  Signature signature_;
  std::vector<std::string> chosen_;
  std::vector<std::string> temporaries_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_REQUEST_H_
