#ifndef REMUL_SERVER_SERVICE_TRANSFER_PIPELINE_H_
#define REMUL_SERVER_SERVICE_TRANSFER_PIPELINE_H_

#include <atomic>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "server/job/job_builder.h"
#include "server/scheduler/scheduler.h"
#include "server/service/transfer/carrier.h"

namespace remul::server {

// A range along each axis.
struct Box {
  bool operator==(const Box&) const = default;

  Dims start;
  Dims shape;
};

// One job of a streamed call, with the boxes of the caller's arrays that arrive
// before it and leave after it.
struct Stage {
  struct Part {
    int array;
    Box box;
    int64_t bytes;
    // Pinned, and packed in row-major order. The pipeline sets it.
    std::shared_ptr<std::byte> memory;
  };

  std::vector<Part> inputs;
  std::vector<Part> outputs;
  // Called once the inputs have arrived, in the order of the stages.
  absl::AnyInvocable<absl::Status(const Stage&, JobBuilder&)> lower;
};

// Runs a streamed call's stages, so that the inputs of later ones arrive, and
// the outputs of earlier ones leave, while others compute. No job is submitted
// before its bytes are there, so a slow caller holds up no device. It is used
// by one thread, which it blocks. After an error, drop it.
class Pipeline {
 public:
  // One direction of the call.
  struct Way {
    Carriers carriers;
    // The bytes of all its arrays.
    int64_t bytes = 0;
  };
  struct Options {
    int device;
    // The most pinned memory that its stages hold, unless one alone is larger.
    int64_t window_bytes;
    Way up;
    Way down;
    // The one that those notify.
    std::shared_ptr<Wakeup> progress;
  };

  // `caller` outlives it.
  Pipeline(Store& store, Scheduler& scheduler, const Caller& caller,
           Options options);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  // Breaks the carriers that have not finished, and waits for its jobs.
  ~Pipeline();

  Store& store() const { return store_; }
  DeviceHeap& heap() const { return *store_.heaps[options_.device]; }
  Tenant tenant() const { return caller_.tenant; }
  int64_t window_bytes() const { return options_.window_bytes; }
  // Whether the caller may have received some of an output.
  bool delivered() const { return delivered_; }

  // Waits for room in the window, and asks for the stage's inputs.
  absl::Status Add(Stage stage);
  // The jobs of later stages wait for those of all that have been added.
  void Barrier() { barrier_ = added_; }
  // Calls `take` until it has the memory that it wants, or no stage is left
  // that could give any back.
  absl::Status TakeMemory(absl::FunctionRef<absl::Status()> take);
  // Waits for all stages and carriers, and sums up the jobs.
  absl::StatusOr<Result> Finish();

 private:
  // For each carrier of one direction, the frames that must have moved.
  using Marks = absl::InlinedVector<int64_t, 8>;

  struct Entry {
    Stage stage;
    int64_t bytes = 0;
    // How many stages' jobs must have ended before its own begins.
    int64_t after = 0;
    Marks arrived;
    Marks sent;
    Result result;
    std::atomic<bool> ended = false;
  };

  Entry& At(int64_t index) { return entries_[index - retired_]; }
  absl::Status TakeStaging(std::vector<Stage::Part>& parts);
  // Spreads `parts` over carriers that have had `pushed` frames so far.
  static Marks Push(const std::vector<Stage::Part>& parts, const Way& way,
                    Marks& pushed);
  static bool Reached(const Marks& marks, const Carriers& carriers);

  // How many bytes of inputs it may have asked for, and not yet used.
  double MostAhead() const;

  absl::Status WaitUntil(absl::FunctionRef<bool()> condition);
  // Does all that needs no waiting.
  absl::Status Advance();
  absl::Status Submit(Entry& entry);
  void Sum(const Result& result);
  absl::Status CheckCarriers(Time now);

  Store& store_;
  Scheduler& scheduler_;
  const Caller& caller_;
  const Options options_;
  Carriers carriers_;
  Marks pushed_up_;
  Marks pushed_down_;
  // Cancels its jobs.
  std::atomic<bool> stopped_ = false;

  // The stages that are not yet retired.
  std::deque<Entry> entries_;
  // How many stages have come so far. Each passes these in order.
  int64_t added_ = 0;
  int64_t submitted_ = 0;
  int64_t ended_ = 0;
  int64_t retired_ = 0;
  int64_t barrier_ = 0;
  int64_t held_bytes_ = 0;
  // Of the inputs of the stages that have been added, and submitted.
  int64_t asked_bytes_ = 0;
  int64_t used_bytes_ = 0;
  bool delivered_ = false;

  int64_t activity_ = 0;
  const Time begun_ = Clock::now();
  Time active_ = begun_;
  // From then until the first carrier was seen to move.
  Clock::duration round_trip_{};
  Time started_;
  Result total_;
  absl::flat_hash_set<std::pair<int, int>> described_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_PIPELINE_H_
