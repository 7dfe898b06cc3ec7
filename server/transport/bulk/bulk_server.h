#ifndef REMUL_SERVER_TRANSPORT_BULK_BULK_SERVER_H_
#define REMUL_SERVER_TRANSPORT_BULK_BULK_SERVER_H_

#include <memory>
#include <vector>

#include "common/unique_fd.h"
#include "server/transport/bulk/connection.h"

namespace remul::server {

// Serves bulk connections, each on one of a few threads.
class BulkServer {
 public:
  explicit BulkServer(Service& service);
  // Closes them all.
  ~BulkServer();

  // `socket` does not block. One thread at a time may call this.
  void Add(UniqueFd socket, BulkConnection::Admit admit);

 private:
  class Worker;

  Service& service_;
  // Becomes readable to end the threads.
  const UniqueFd stop_;
  std::vector<std::unique_ptr<Worker>> workers_;
  size_t added_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_BULK_BULK_SERVER_H_
