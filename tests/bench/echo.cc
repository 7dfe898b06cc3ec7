// A plain unary echo, with the daemon's gRPC library and messages.
//
//   bench_echo                  serves, until it is killed
//   bench_echo ADDRESS          times an empty call
//   bench_echo ADDRESS BYTES    times a call that sends and gets that many
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "grpcpp/grpcpp.h"
#include "remul/v1/gemm_service.grpc.pb.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

class Echo final : public v1::GemmService::CallbackService {
  grpc::ServerUnaryReactor* Execute(grpc::CallbackServerContext* context,
                                    const v1::ExecuteRequest* request,
                                    v1::ExecuteResponse* response) override {
    for (const v1::Op& op : request->ops()) {
      response->add_results()->add_outputs()->set_data(
          op.copy().source().data());
    }
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

void Serve() {
  Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(),
                           &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&echo);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) Fail("cannot listen on 127.0.0.1");
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
}

void Call(const std::string& address, int64_t bytes) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto stub = v1::GemmService::NewStub(grpc::CreateCustomChannel(
      address, grpc::InsecureChannelCredentials(), arguments));
  v1::ExecuteRequest request;
  v1::ExecuteResponse response;
  const auto call = [&] {
    grpc::ClientContext context;
    const grpc::Status status = stub->Execute(&context, request, &response);
    if (!status.ok()) Fail(status.error_message());
  };
  if (bytes == 0) {
    PrintFigures({{"seconds", MedianSeconds(500, 3000, call)}});
    return;
  }

  const std::vector<float> values = RandomValues<float>(bytes / 4, /*seed=*/1);
  v1::Tensor& sent = *request.add_ops()->mutable_copy()->mutable_source();
  sent.set_data(values.data(), values.size() * sizeof(float));
  const double seconds = MedianSeconds(1, 3, call);
  if (response.results_size() != 1 ||
      response.results(0).outputs(0).data() != sent.data()) {
    Fail("wrong result: the echo differs");
  }
  PrintFigures({{"seconds", seconds}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (argc > 3) bench::Fail("usage: bench_echo [ADDRESS [BYTES]]");
  if (argc == 1) {
    bench::Serve();
  } else {
    bench::Call(argv[1], argc == 3 ? bench::ParseCount(argv[2]) : 0);
  }
}
