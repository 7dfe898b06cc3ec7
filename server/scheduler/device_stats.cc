#include "server/scheduler/device_stats.h"

#include "server/executor/cost.h"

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
  for (const Product& product : job.work->products) {
    const auto repeats = static_cast<double>(product.repeats());
    const auto on_host = [&](const MatrixBatch& matrices) {
      return matrices.data != nullptr && matrices.space == Space::kHost
                 ? repeats * DistinctBytes(matrices)
                 : 0;
    };
    usage.flops +=
        repeats * product.flops() * (IsComplex(product.a.dtype) ? 4 : 1);
    usage.bytes_in +=
        on_host(product.a) + on_host(product.b) + on_host(product.c);
    usage.bytes_out +=
        on_host(product.d) + on_host(product.values) + on_host(product.indices);
  }
}

}  // namespace remul::server
