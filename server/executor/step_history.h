#ifndef REMUL_SERVER_EXECUTOR_STEP_HISTORY_H_
#define REMUL_SERVER_EXECUTOR_STEP_HISTORY_H_

#include <limits>

namespace remul::server {

// What the measured steps of one tenant's work of one signature have shown. It
// keeps a wrong estimate from holding up others for more than one step. Times
// are in seconds.
class StepHistory {
 public:
  // `step_seconds` is what a step should take.
  explicit StepHistory(double step_seconds) : step_seconds_(step_seconds) {}

  // Whether its first step is on the device. No other should follow it there
  // until it has been measured.
  bool on_trial() const { return issued_ && !measured_; }
  void NoteIssued() { issued_ = true; }

  // The longest estimate that a step should have.
  double most_estimate() const { return most_estimate_; }
  void AddStep(double estimate, double measured);

  // Whether it has proved too long for the express track.
  bool overran_express() const { return overran_express_; }
  void set_overran_express(bool overran) { overran_express_ = overran; }

 private:
  static constexpr double kUnlimited = std::numeric_limits<double>::infinity();

  const double step_seconds_;
  bool issued_ = false;
  bool measured_ = false;
  bool overran_express_ = false;
  double most_estimate_ = kUnlimited;
  // The last step that made it lower that.
  double long_estimate_ = 0;
  double long_measured_ = 0;
  // Smaller steps took just as long, so the cause lies elsewhere.
  bool cutting_is_futile_ = false;
  int steps_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_STEP_HISTORY_H_
