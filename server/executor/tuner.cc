#include "server/executor/tuner.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <span>
#include <utility>

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/core/limits.h"
#include "server/executor/move.h"

namespace remul::server {
namespace {

constexpr size_t kLeastRounds = 10;
constexpr size_t kMostRounds = 42;
// A GPU takes about a third of this to settle at its power limit.
constexpr std::chrono::milliseconds kEnoughTime(300);
// A smaller gain over the first algorithm may be noise.
constexpr double kLeastGain = 1.03;

double BytesSpanned(const GemmShape::Matrix& matrix, DType dtype, int64_t batch,
                    int64_t rows, int64_t cols) {
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  return (real(batch - 1) * real(matrix.batch_stride) +
          real(matrix.column_major ? cols : rows) * real(matrix.leading)) *
         real(SizeOf(dtype));
}

void MakeNoise(DType dtype, std::span<std::byte> noise) {
  const size_t part = SizeOf(dtype) / (IsComplex(dtype) ? 2 : 1);
  std::minstd_rand random(1);
  for (size_t i = 0; i < noise.size(); ++i) {
    uint32_t bits = random() >> 8;
    // A float's last byte gets an exponent that keeps it finite and near 1.
    if (dtype != DType::kI8 && (i + 1) % part == 0)
      bits = (bits & 0xbf) | (part == 1 ? 0x20 : part == 8 ? 0x3f : 0x3e);
    noise[i] = static_cast<std::byte>(bits);
  }
}

}  // namespace

void Tuner::Step(bool idle, Time now) {
  absl::Status status;
  if (running_) {
    status = Collect(now);
  } else if (idle) {
    status = Launch(now);
  } else {
    scratch_.reset();
  }
  if (!status.ok()) return Finish(std::nullopt);
  if (running_ || next_ != 0 || times_.empty()) return;
  const size_t rounds = times_[0].size();
  if (rounds == kMostRounds ||
      (rounds >= kLeastRounds && spent_ >= kEnoughTime))
    Finish(Quickest());
}

absl::Status Tuner::Launch(Time now) {
  const GemmShape& shape = plans_.hottest();
  const auto [a, b, d] = shape.types;
  const double sizes[] = {
      BytesSpanned(shape.a, a, shape.batch, shape.m, shape.k),
      BytesSpanned(shape.b, b, shape.batch, shape.k, shape.n),
      BytesSpanned(shape.d, d, shape.batch, shape.m, shape.n),
      BytesSpanned({.leading = shape.n}, d, 1, 1, shape.n)};
  int64_t offsets[5] = {};
  for (int i = 0; i < 4; ++i) {
    // It keeps to what no tensor can want, so that it makes no call fail.
    if (sizes[i] + 256 >
        static_cast<double>(heap_.reserved_scratch() - offsets[i]))
      return absl::ResourceExhaustedError("too large to tune");
    offsets[i + 1] = offsets[i] + RoundUp(static_cast<int64_t>(sizes[i]), 256);
  }
  if (scratch_ == nullptr) {
    REMUL_ASSIGN_OR_RETURN(scratch_,
                           heap_.AllocateScratch(Tenant::kServer, offsets[4]));
    filled_ = false;
    return absl::OkStatus();
  }
  REMUL_ASSIGN_OR_RETURN(const GemmPlan* plan, plans_.PlanOfHottest());
  // The product's mark covers this too. It spoils one time, but no median.
  if (!std::exchange(filled_, true)) Fill(a, offsets[2]).IgnoreError();
  times_.resize(plan->algorithms());
  std::byte* const data = scratch_->data();
  launched_ = now;
  if (!device_
           .Gemm(Stream::kCompute, *plan,
                 {data, data + offsets[1], data + offsets[2], 1, 0,
                  shape.bias ? data + offsets[3] : nullptr,
                  static_cast<int>(next_)})
           .ok()) {
    // An algorithm that cannot be launched comes last.
    launched_ -= std::chrono::hours(1);
  }
  REMUL_ASSIGN_OR_RETURN(running_, device_.Record(Stream::kCompute));
  return absl::OkStatus();
}

// A GPU at its power limit runs faster on zeros, and ranks algorithms
// otherwise.
absl::Status Tuner::Fill(DType dtype, int64_t bytes) {
  // No power of two, which would make the rows of a matrix alike.
  constexpr int64_t kNoiseBytes = 64 * kKiB - 16;
  const int64_t piece = std::min(bytes, kNoiseBytes);
  if (noise_ == nullptr) {
    REMUL_ASSIGN_OR_RETURN(noise_, staging_.Take(piece));
    MakeNoise(dtype, {noise_.get(), static_cast<size_t>(piece)});
  }
  const auto rows = [&](std::byte* data, int64_t count, int64_t pitch,
                        Space space = Space::kDevice) {
    return MatrixBatch{.data = data,
                       .dtype = DType::kI8,
                       .space = space,
                       .size = {1, count, piece},
                       .stride = {0, pitch, 1}};
  };
  std::byte* const data = scratch_->data();
  REMUL_RETURN_IF_ERROR(Move(device_, Stream::kCompute,
                             rows(noise_.get(), 1, 0, Space::kHost),
                             rows(data, 1, 0)));
  const int64_t rest = bytes / piece - 1;
  if (rest == 0) return absl::OkStatus();
  return Move(device_, Stream::kCompute, rows(data, rest, 0),
              rows(data + piece, rest, piece));
}

absl::Status Tuner::Collect(Time now) {
  REMUL_ASSIGN_OR_RETURN(const Mark reached, device_.Reached(Stream::kCompute));
  if (reached < *running_) return absl::OkStatus();
  running_.reset();
  // The first round also loads the kernels.
  if (!times_[next_].empty()) spent_ += now - launched_;
  times_[next_].push_back(now - launched_);
  next_ = (next_ + 1) % times_.size();
  return absl::OkStatus();
}

// An algorithm that draws more power can lead until the GPU lowers its clocks,
// and trail afterwards. So each half of the rounds has a say.
int Tuner::Quickest() {
  const auto median = [&](size_t algorithm, int half) {
    std::vector<Clock::duration>& times = times_[algorithm];
    const auto count = std::ssize(times) / 2;
    const auto begin = times.begin() + half * count;
    std::nth_element(begin, begin + count / 2, begin + count);
    return std::chrono::duration<double>(begin[count / 2]);
  };
  int best = 0;
  double best_gain = kLeastGain;
  for (size_t i = 1; i < times_.size(); ++i) {
    const double gain =
        std::min(median(0, 0) / median(i, 0), median(0, 1) / median(i, 1));
    if (gain > best_gain) {
      best = static_cast<int>(i);
      best_gain = gain;
    }
  }
  return best;
}

void Tuner::Finish(std::optional<int> algorithm) {
  running_.reset();
  scratch_.reset();
  noise_.reset();
  times_.clear();
  next_ = 0;
  spent_ = {};
  plans_.FinishHottest(algorithm);
}

}  // namespace remul::server
