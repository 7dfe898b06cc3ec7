#include "server/scheduler/device_stats.h"

namespace remul::server {

void DeviceStats::Add(const Job& job, const Result& result) {
  const auto microseconds = [](Clock::duration time) {
    return std::chrono::round<std::chrono::microseconds>(time).count();
  };
  queued.Add(microseconds(result.queued));
  running.Add(microseconds(result.running));
  copying.Add(microseconds(result.copying));
  computing.Add(microseconds(result.computing));
  merged.Add(result.merged);

  Usage& usage = by_tenant[job.caller.tenant];
  usage.flops += job.cost->flops;
  usage.bytes_in += job.cost->bytes_in;
  usage.bytes_out += job.cost->bytes_out;
}

}  // namespace remul::server
