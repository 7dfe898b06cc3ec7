#include "server/executor/tuner.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

constexpr size_t kLeastRounds = 9;
constexpr size_t kMostRounds = 41;
constexpr std::chrono::milliseconds kEnoughTime(50);
// A smaller gain over the first algorithm may be noise.
constexpr double kLeastGain = 1.03;

double BytesSpanned(const GemmShape::Matrix& matrix, DType dtype, int64_t batch,
                    int64_t rows, int64_t cols) {
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  return (real(batch - 1) * real(matrix.batch_stride) +
          real(matrix.column_major ? cols : rows) * real(matrix.leading)) *
         real(SizeOf(dtype));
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
  if (!status.ok()) return Settle(std::nullopt);
  if (running_ || next_ != 0 || times_.empty()) return;
  const size_t rounds = times_[0].size();
  if (rounds == kMostRounds ||
      (rounds >= kLeastRounds && spent_ >= kEnoughTime))
    Settle(Quickest());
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
  constexpr int64_t kNoiseBytes = 64 * kKiB;
  if (noise_pin_ == nullptr) {
    REMUL_ASSIGN_OR_RETURN(noise_, Mapping::Anonymous(kNoiseBytes));
    REMUL_ASSIGN_OR_RETURN(noise_pin_,
                           device_.Pin({noise_->data(), kNoiseBytes}));
  }
  const int64_t piece = std::min(bytes, kNoiseBytes);
  const int64_t part = SizeOf(dtype) / (IsComplex(dtype) ? 2 : 1);
  std::minstd_rand random(1);
  for (int64_t i = 0; i < piece; ++i) {
    uint32_t bits = random() >> 8;
    // A float's last byte gets an exponent that keeps it finite and near 1.
    if (dtype != DType::kI8 && (i + 1) % part == 0)
      bits = (bits & 0xbf) | (part == 1 ? 0x20 : part == 8 ? 0x3f : 0x3e);
    noise_->data()[i] = static_cast<std::byte>(bits);
  }
  std::byte* const data = scratch_->data();
  REMUL_RETURN_IF_ERROR(device_.Transfer(
      Stream::kCompute, {noise_->data(), data, piece, 1, piece, piece}));
  const StridedCopy::Part rest{data, data + piece, bytes / piece - 1};
  if (rest.count == 0) return absl::OkStatus();
  return device_.Repack(Stream::kCompute,
                        {piece, {{{rest.count, 0, piece}}}, {&rest, 1}});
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

int Tuner::Quickest() {
  std::vector<Clock::duration> medians;
  medians.reserve(times_.size());
  for (auto& times : times_) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  const auto best = std::min_element(medians.begin(), medians.end());
  return *best * kLeastGain < medians[0]
             ? static_cast<int>(best - medians.begin())
             : 0;
}

void Tuner::Settle(std::optional<int> algorithm) {
  running_.reset();
  scratch_.reset();
  times_.clear();
  next_ = 0;
  spent_ = {};
  plans_.SettleHottest(algorithm);
}

}  // namespace remul::server
