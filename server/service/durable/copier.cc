#include "server/service/durable/copier.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/status_macros.h"

namespace remul::server {
namespace {

constexpr int64_t kChunkBytes = 2 * kMiB;
constexpr size_t kJobsInFlight = 4;

// Some whole rows of a matrix, or some of one row, and memory for them.
struct Chunk {
  absl::StatusOr<View> Within(const View& matrix) const {
    const Dims& strides = matrix.layout.strides();
    REMUL_ASSIGN_OR_RETURN(
        Layout layout,
        Layout::Create(
            matrix.layout.dtype(), staged.layout.shape(), strides,
            matrix.layout.offset() + row * strides[0] + col * strides[1]));
    return View{std::move(layout), matrix.source};
  }
  std::span<char> bytes() const {
    return {reinterpret_cast<char*>(staged.source.host.get()),
            static_cast<size_t>(staged.layout.bytes())};
  }

  int64_t row;
  int64_t col;
  View staged;
};

absl::Status ForEachChunk(const Layout& matrix, StagingPool& staging,
                          absl::FunctionRef<absl::Status(const Chunk&)> visit) {
  if (matrix.elements() == 0) return absl::OkStatus();
  const int64_t rows = matrix.shape()[0];
  const int64_t cols = matrix.shape()[1];
  const int64_t most = kChunkBytes / SizeOf(matrix.dtype());
  const int64_t height = std::max<int64_t>(most / cols, 1);
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t col = 0; col < cols; col += most) {
      const std::array shape = {std::min(height, rows - row),
                                std::min(most, cols - col)};
      REMUL_ASSIGN_OR_RETURN(Layout layout,
                             Layout::Create(matrix.dtype(), shape));
      REMUL_ASSIGN_OR_RETURN(auto host, staging.Take(layout.bytes()));
      REMUL_RETURN_IF_ERROR(
          visit({row, col, {std::move(layout), {.host = std::move(host)}}}));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Copier::Fetch(const View& matrix, Stream sink) {
  return ForEachChunk(
      matrix.layout, store_.staging, [&](const Chunk& chunk) -> absl::Status {
        REMUL_ASSIGN_OR_RETURN(const View from, chunk.Within(matrix));
        JobBuilder builder = NewJob(matrix.source.tensor->home());
        REMUL_RETURN_IF_ERROR(builder.AddCopy(from, chunk.staged));
        REMUL_RETURN_IF_ERROR(Start(std::move(builder)));
        REMUL_RETURN_IF_ERROR(Wait());
        return sink(chunk.bytes());
      });
}

absl::Status Copier::Fill(std::span<const View> matrices, Stream source) {
  return ForEachChunk(
      matrices[0].layout, store_.staging,
      [&](const Chunk& chunk) -> absl::Status {
        REMUL_RETURN_IF_ERROR(source(chunk.bytes()));
        JobBuilder builder = NewJob(matrices[0].source.tensor->home());
        for (const View& matrix : matrices) {
          REMUL_ASSIGN_OR_RETURN(const View to, chunk.Within(matrix));
          REMUL_RETURN_IF_ERROR(builder.AddCopy(chunk.staged, to));
        }
        return Start(std::move(builder));
      });
}

absl::Status Copier::Start(JobBuilder builder) {
  REMUL_RETURN_IF_ERROR(caller_.Check(Clock::now()));
  std::unique_ptr<Job> job = std::move(builder).Build();
  if (job->work->ops.empty()) return absl::OkStatus();
  std::promise<absl::Status> outcome;
  running_.push_back(outcome.get_future());
  job->done = [outcome = std::move(outcome)](const Result& result) mutable {
    outcome.set_value(result.status);
  };
  scheduler_.Submit(std::move(job));
  return WaitUntilLeft(kJobsInFlight);
}

absl::Status Copier::WaitUntilLeft(size_t jobs) {
  absl::Status status;
  for (; running_.size() > jobs; running_.pop_front())
    status.Update(running_.front().get());
  return status;
}

}  // namespace remul::server
