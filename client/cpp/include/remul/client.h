#ifndef REMUL_CLIENT_H_
#define REMUL_CLIENT_H_

// The C++ client of remuld. This header brings in all the others.

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "remul/array.h"
#include "remul/call.h"
#include "remul/chain.h"
#include "remul/connect_options.h"
#include "remul/index_call.h"
#include "remul/matmul.h"
#include "remul/operand.h"
#include "remul/program.h"
#include "remul/program_call.h"
#include "remul/remote_index.h"
#include "remul/remote_program.h"
#include "remul/remote_tensor.h"
#include "remul/server_info.h"
#include "remul/top_k.h"
#include "remul/view.h"

namespace remul {

namespace internal {
class Cluster;
}  // namespace internal

struct PutOptions {
  // Empty makes an unnamed tensor. A name that is in use is swapped atomically.
  std::string name;
  // The name is deleted after this long.
  absl::Duration ttl = absl::InfiniteDuration();
  // The generation that the name must hold, else FAILED_PRECONDITION. 0 demands
  // that the name be unused.
  std::optional<uint64_t> if_generation;
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
  // With several daemons, a tensor whose daemon is to hold this one too.
  std::optional<RemoteTensor> beside;
  // False keeps the name out of the daemon's data folder, if it has one.
  bool durable = true;
};

struct PutProgramOptions {
  // These four are as in PutOptions.
  absl::Duration ttl = absl::InfiniteDuration();
  std::optional<uint64_t> if_generation;
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
  // Up to 256 bytes of text, which come back as ProgramInfo::fingerprint.
  std::string fingerprint;
  // As in PutOptions.
  bool durable = true;
};

struct AppendOptions {
  // The generation that the name must hold, else FAILED_PRECONDITION.
  std::optional<uint64_t> if_generation;
  absl::Duration timeout = kNoTimeout;
};

struct AppendResult {
  // Follows the name.
  RemoteTensor tensor;
  // Where the rows of this call begin, whatever others have appended.
  int64_t first_row;
};

// A connection to one daemon or several. Thread-safe. If a daemon is lost, the
// calls in flight that no other can take are UNAVAILABLE, and later ones
// connect again. In a forked child its calls are FAILED_PRECONDITION.
class Client {
 public:
  using Callback = std::function<void(absl::StatusOr<MatmulResult>)>;
  using ProgramCallback = std::function<void(absl::StatusOr<ProgramResult>)>;
  using SearchCallback = std::function<void(absl::StatusOr<SearchResult>)>;

  // `address` is HOST:PORT, or several with commas between them. A name stands
  // for all its addresses, and one daemon that answers is enough.
  // Default: $REMUL_ADDRESS, else localhost:7365.
  static absl::StatusOr<Client> Connect(std::string address = "",
                                        ConnectOptions options = {});

  Client(Client&&) = default;
  Client& operator=(Client&& other) noexcept;
  // Waits for submitted calls, then frees the client's unnamed tensors.
  ~Client();

  // The lane in use: kGrpc or kLocal. Of several daemons, this, Empty and Info
  // concern the client's home, which is the one that takes its new tensors.
  Transport transport() const;
  // One address for each daemon that is in use.
  std::vector<std::string> addresses() const;

  // Multiplies by the rules of numpy.matmul. A and B have the same type,
  // except that the two 8-bit floats mix.
  absl::StatusOr<MatmulResult> Matmul(const Operand& a, const Operand& b,
                                      const MatmulOptions& options = {}) const;

  // Runs `products` as one request. Each sees its inputs as they were before
  // the call.
  absl::StatusOr<std::vector<MatmulResult>> MatmulMany(
      std::span<const Product> products, const CallOptions& options = {}) const;

  // The gradients of Matmul(a, b), given `grad`, that of its result.
  absl::StatusOr<BackwardResult> MatmulBackward(
      const Operand& a, const Operand& b, const Operand& grad,
      const BackwardOptions& options = {}) const;

  // The `k` largest elements along the last axis, in descending order. Ties go
  // to the lower index, and NaN ranks first. For those of a product, see
  // MatmulOptions::top_k.
  absl::StatusOr<TopKResult> TopK(const Operand& source, int k,
                                  const TopKOptions& options = {}) const;

  // Runs the ops of `chain` as one request. Each sees host memory as it was
  // before the call.
  absl::StatusOr<ChainResult> Run(const Chain& chain,
                                  const CallOptions& options = {}) const;

  // Starts a Matmul, and blocks only while the connection is full. Borrowed
  // memory must stay valid and untouched until the result is ready.
  std::future<absl::StatusOr<MatmulResult>> Submit(
      Operand a, Operand b, MatmulOptions options = {}) const;
  // The same, but calls `done` once, on any thread that is inside the client.
  // Other replies wait for it. It may call Submit and drop tensors and arrays;
  // the client's blocking calls are FAILED_PRECONDITION there. It must not
  // throw, wait for another result or destroy the client.
  void Submit(Operand a, Operand b, MatmulOptions options, Callback done) const;

  // Stores a copy of `source` on the server.
  absl::StatusOr<RemoteTensor> Put(const Operand& source,
                                   const PutOptions& options = {}) const;
  // Follows `name`, which must exist.
  absl::StatusOr<RemoteTensor> Get(const std::string& name,
                                   absl::Duration timeout = kNoTimeout) const;
  // Follows each name that begins with `prefix`, in order of name.
  absl::StatusOr<std::vector<RemoteTensor>> List(
      const std::string& prefix = "",
      absl::Duration timeout = kNoTimeout) const;
  // Drops a name, whatever it holds.
  absl::Status Delete(const std::string& name,
                      absl::Duration timeout = kNoTimeout) const;
  // Adds `rows` along the first axis of `name`, and sends only those.
  absl::StatusOr<RemoteTensor> Append(
      const std::string& name, const Operand& rows,
      absl::Duration timeout = kNoTimeout) const;
  // The same, with a condition, and it tells where the rows went.
  absl::StatusOr<AppendResult> AppendRows(
      const std::string& name, const Operand& rows,
      const AppendOptions& options = {}) const;

  // Stores `program` with a copy of its constants. A name that is in use is
  // swapped atomically.
  absl::StatusOr<RemoteProgram> PutProgram(
      const Program& program, const std::string& name,
      const PutProgramOptions& options = {}) const;
  // As Get and List, for programs.
  absl::StatusOr<RemoteProgram> GetProgram(
      const std::string& name, absl::Duration timeout = kNoTimeout) const;
  absl::StatusOr<std::vector<RemoteProgram>> ListPrograms(
      const std::string& prefix = "",
      absl::Duration timeout = kNoTimeout) const;

  // Sends rows through one generation of `program`.
  absl::StatusOr<ProgramResult> Run(const RemoteProgram& program,
                                    const ProgramInputs& inputs,
                                    const ProgramOptions& options = {}) const;
  // Starts such a call, by the rules of the other Submit.
  std::future<absl::StatusOr<ProgramResult>> Submit(
      RemoteProgram program, ProgramInputs inputs,
      ProgramOptions options = {}) const;
  void Submit(RemoteProgram program, ProgramInputs inputs,
              ProgramOptions options, ProgramCallback done) const;

  // Makes an index without rows, for vectors of `dim` elements.
  absl::StatusOr<RemoteIndex> CreateIndex(
      const std::string& name, int dim, const IndexOptions& options = {}) const;
  // As Get and List, for indexes.
  absl::StatusOr<RemoteIndex> GetIndex(
      const std::string& name, absl::Duration timeout = kNoTimeout) const;
  absl::StatusOr<std::vector<RemoteIndex>> ListIndexes(
      const std::string& prefix = "",
      absl::Duration timeout = kNoTimeout) const;

  // Adds rows, each in place of any with its id, as one atomic change.
  // `vectors` has a row for each id, of any float type.
  absl::Status Upsert(const RemoteIndex& index, std::span<const int64_t> ids,
                      const Operand& vectors,
                      const UpsertOptions& options = {}) const;
  // Removes rows in the same way, and gives how many of the ids were there.
  absl::StatusOr<int64_t> Remove(const RemoteIndex& index,
                                 std::span<const int64_t> ids,
                                 const ChangeOptions& options = {}) const;

  // The `k` best rows for each row of `queries`. Over gRPC, the arrays of this
  // and the next calls must fit the server's messages.
  absl::StatusOr<SearchResult> Search(const RemoteIndex& index,
                                      const View& queries, int k,
                                      const SearchOptions& options = {}) const;
  // Starts such a call, by the rules of the other Submit.
  std::future<absl::StatusOr<SearchResult>> Submit(
      RemoteIndex index, View queries, int k, SearchOptions options = {}) const;
  void Submit(RemoteIndex index, View queries, int k, SearchOptions options,
              SearchCallback done) const;
  // An unknown id is NOT_FOUND.
  absl::StatusOr<FetchResult> Fetch(const RemoteIndex& index,
                                    std::span<const int64_t> ids,
                                    absl::Duration timeout = kNoTimeout) const;
  // Up to `count` of the lowest ids from `first` on, ascending.
  absl::StatusOr<std::vector<int64_t>> ListIds(
      const RemoteIndex& index, int64_t first, int64_t count,
      absl::Duration timeout = kNoTimeout) const;

  // An array of unspecified values that this client's local lane reads and
  // writes in place, through any view. Making one is slow, so reuse it. Over
  // gRPC it is private memory.
  absl::StatusOr<Array> Empty(DType dtype, Dims shape,
                              absl::Duration timeout = kNoTimeout) const;

  absl::StatusOr<ServerInfo> Info(absl::Duration timeout = kNoTimeout) const;

 private:
  explicit Client(std::shared_ptr<internal::Cluster> cluster);

  std::shared_ptr<internal::Cluster> cluster_;
};

}  // namespace remul

#endif  // REMUL_CLIENT_H_
