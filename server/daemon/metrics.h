#ifndef REMUL_SERVER_DAEMON_METRICS_H_
#define REMUL_SERVER_DAEMON_METRICS_H_

#include <string>

#include "server/service/service.h"

namespace remul::server {

// What the layers have counted, in Prometheus's text format; docs/monitoring.md
// lists it.
std::string RenderMetrics(const Store& store, const Scheduler& scheduler,
                          Service& service);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_METRICS_H_
