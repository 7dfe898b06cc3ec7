#ifndef REMUL_SERVER_TRANSPORT_GRPC_EXECUTE_QUEUE_H_
#define REMUL_SERVER_TRANSPORT_GRPC_EXECUTE_QUEUE_H_

#include <memory>
#include <thread>

#include "common/thread_pool.h"
#include "grpcpp/completion_queue.h"
#include "remul/v1/gemm_service.grpc.pb.h"
#include "server/service/service.h"
#include "server/transport/grpc/acceptor.h"

namespace remul::server {

// Serves Execute from a thread of its own, which may poll. gRPC's callbacks
// would each wake a thread on a cold core, which takes several times as long as
// a small product.
class ExecuteQueue {
 public:
  using Methods =
      v1::GemmService::WithRawMethod_Execute<v1::GemmService::Service>;

  // The server has been started.
  ExecuteQueue(std::unique_ptr<grpc::ServerCompletionQueue> queue,
               Methods& methods, Service& service, Acceptor& acceptor);
  // The server has been shut down but not destroyed: the last events use it.
  ~ExecuteQueue();

 private:
  class Call;

  void Serve();

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Methods& methods_;
  Service& service_;
  Acceptor& acceptor_;
  // Takes the long requests, which would hold up the others.
  ThreadPool pool_;
  std::jthread thread_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_EXECUTE_QUEUE_H_
