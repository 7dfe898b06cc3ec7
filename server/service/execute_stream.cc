// ExecuteStream.

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/checked_request.h"
#include "server/service/service.h"
#include "server/service/transfer/planner.h"
#include "server/service/transfer/product_stages.h"

namespace remul::server {
namespace {

constexpr int kMostCarriers = 64;
constexpr int kMostArrays = 1 << 19;
// Half of it covers a round trip of 20 ms at 1.6 GB/s.
constexpr int64_t kMostWindowBytes = 64 * kMiB;
// A call counts at least this much, which bounds their threads.
constexpr int64_t kLeastWindowBytes = 2 * kMiB;

absl::Status CheckCarriers(const char* field, int count, int64_t bytes) {
  const int least = bytes > 0 ? 1 : 0;
  if (count >= least && count <= kMostCarriers) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %d; it must be from %d to %d", field, count, least,
                      kMostCarriers));
}

// One call, from its request to its response. All that it is given outlives it.
class StreamedCall {
 public:
  StreamedCall(Store& store, Scheduler& scheduler, TicketTable& tickets,
               const CallContext& context,
               const v1::ExecuteStreamRequest& request,
               v1::ExecuteResponse& response)
      : store_(store),
        scheduler_(scheduler),
        table_(tickets),
        context_(context),
        request_(request),
        response_(store, context, request.execute().lease(), response) {}

  ~StreamedCall() {
    for (const std::string& ticket : tickets_) table_.Remove(ticket);
  }

  // Checks and admits it, and takes the memory of what it is to store.
  absl::Status Prepare(v1::Tickets& tickets) {
    REMUL_RETURN_IF_ERROR(Check());
    REMUL_RETURN_IF_ERROR(Admit());
    for (const CheckedOp& op : checked_.ops) {
      for (const auto& output : op.outputs) {
        if (!output || !output->message->has_store()) continue;
        REMUL_RETURN_IF_ERROR(output->tensor->Allocate(
            context_.caller.tenant, *store_.heaps[checked_.device]));
      }
    }
    REMUL_RETURN_IF_ERROR(response_.MakeHandles());
    options_.device = checked_.device;
    options_.progress = std::make_shared<Wakeup>();
    options_.up.bytes = arrays_.input_bytes();
    options_.down.bytes = arrays_.output_bytes();
    for (int i = 0; i < request_.up_carriers(); ++i)
      tickets.add_up(AddCarrier(Carrier::Direction::kUp, options_.up));
    for (int i = 0; i < request_.down_carriers(); ++i)
      tickets.add_down(AddCarrier(Carrier::Direction::kDown, options_.down));
    return absl::OkStatus();
  }

  // Blocks until the call has ended.
  absl::Status Run(NameWriter& names) {
    absl::StatusOr<Result> result;
    {
      Pipeline pipeline(store_, scheduler_, context_.caller,
                        std::move(options_));
      const absl::Status added =
          AddStages(checked_.ops, arrays_, response_, pipeline);
      result = added.ok() ? pipeline.Finish() : added;
      if (!result.ok() && pipeline.delivered()) {
        // A retry delay would say that nothing has happened.
        return {result.status().code(), result.status().message()};
      }
    }
    REMUL_RETURN_IF_ERROR(result.status());
    return response_.Finish(*result, names);
  }

 private:
  absl::Status Check() {
    REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request_)));
    if (request_.arrays_size() > kMostArrays) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "arrays has %d entries but the limit is %d; split the request",
          request_.arrays_size(), kMostArrays));
    }
    for (const v1::Layout& message : request_.arrays()) {
      absl::StatusOr<Layout> layout = DecodeShape(message);
      if (!layout.ok()) {
        return In(absl::StrCat("arrays[", arrays_.size(), "]").c_str(),
                  layout.status());
      }
      arrays_.Add(store_.NewTensor(*std::move(layout)));
    }
    Decoder decoder(store_, context_.caller.tenant, &arrays_);
    REMUL_RETURN_IF_ERROR(checked_.Check(request_.execute(), decoder, store_,
                                         scheduler_, response_));
    REMUL_RETURN_IF_ERROR(CheckCarriers("up_carriers", request_.up_carriers(),
                                        arrays_.input_bytes()));
    return CheckCarriers("down_carriers", request_.down_carriers(),
                         arrays_.output_bytes());
  }

  absl::Status Admit() {
    // Windows shrink as the budgets fill. The first slab of staging is always
    // there.
    const Budget& budget = store_.budget;
    const Tenant tenant = context_.caller.tenant;
    const int64_t least =
        std::min(kLeastWindowBytes, budget.Limit(store_.queued, tenant) / 4);
    options_.window_bytes =
        std::clamp(std::min(budget.Room(store_.queued, tenant) / 8,
                            8 * kMiB + budget.Room(store_.pinned) / 2),
                   least, kMostWindowBytes);
    const int64_t counted =
        std::clamp(arrays_.input_bytes() + arrays_.output_bytes(), least,
                   options_.window_bytes);
    REMUL_RETURN_IF_ERROR(CountQueued(
        store_, context_, request_.execute().ops_size(),
        checked_.sent_bytes + response_.inline_bytes() + counted / 2));

    const DeviceTraits& traits =
        store_.heaps[checked_.device]->device().traits();
    double seconds = 0;
    for (const CheckedOp& op : checked_.ops) {
      for (const auto& output : op.outputs) {
        if (output && output->gemm)
          seconds += ArithmeticSeconds(output->gemm->desc, traits);
      }
    }
    REMUL_ASSIGN_OR_RETURN(
        admission_,
        scheduler_.Admit(context_.caller, checked_.device, seconds));
    return absl::OkStatus();
  }

  const std::string& AddCarrier(Carrier::Direction direction,
                                Pipeline::Way& way) {
    Carriers& carriers = way.carriers;
    carriers.push_back(std::make_shared<Carrier>(direction, context_.caller,
                                                 options_.progress));
    return tickets_.emplace_back(table_.Add(carriers.back()));
  }

  Store& store_;
  Scheduler& scheduler_;
  TicketTable& table_;
  const CallContext& context_;
  const v1::ExecuteStreamRequest& request_;
  ResponseWriter response_;
  CallerArrays arrays_;
  CheckedRequest checked_;
  Admission admission_;
  Pipeline::Options options_{};
  std::vector<std::string> tickets_;
};

}  // namespace

absl::Status Service::ExecuteStream(const CallContext& context,
                                    const v1::ExecuteStreamRequest& request,
                                    v1::Tickets& tickets,
                                    v1::ExecuteResponse& response, Done done) {
  REMUL_RETURN_IF_ERROR(CheckOpen());
  auto call = std::make_unique<StreamedCall>(store_, scheduler_, tickets_,
                                             context, request, response);
  REMUL_RETURN_IF_ERROR(call->Prepare(tickets));
  // The transport waits for `done`, after which the thread touches nothing.
  std::thread([this, call = std::move(call), done = std::move(done)]() mutable {
    absl::Status status = call->Run(names_);
    call.reset();
    done(std::move(status));
  }).detach();
  return absl::OkStatus();
}

}  // namespace remul::server
