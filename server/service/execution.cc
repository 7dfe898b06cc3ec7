#include "server/service/execution.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

// The most that a response takes for each of these, besides names and data.
constexpr int64_t kReportBytes = 128;
constexpr int64_t kResultBytes = 12;
constexpr int64_t kAxisBytes = 10;
constexpr int64_t kTensorInfoBytes = 80;
constexpr int64_t kGenerationBytes = 20;

int64_t Nanoseconds(Clock::duration time) {
  return std::chrono::nanoseconds(time).count();
}

}  // namespace

void Encode(const Result& result, v1::Report& report) {
  report.set_device(result.device);
  report.set_queue_ns(Nanoseconds(result.queued));
  report.set_run_ns(Nanoseconds(result.running));
  report.set_copy_ns(Nanoseconds(result.copying));
  report.set_compute_ns(Nanoseconds(result.computing));
  report.set_merged(result.merged);
}

absl::StatusOr<std::unique_ptr<Job>> Execution::Prepare(
    const Scheduler& scheduler) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request_)));
  if (request_.ops().empty())
    return absl::InvalidArgumentError("ops has 0 entries; give one or more");
  if (request_.ops_size() > store_.limits.ops) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "ops has %d entries but the limit is %d; split the request",
        request_.ops_size(), store_.limits.ops));
  }
  Decoder decoder(store_, context_.caller.tenant);
  absl::InlinedVector<CheckedOp, 1> ops;
  int64_t sent_bytes = 0;
  for (const v1::Op& message : request_.ops()) {
    absl::StatusOr<CheckedOp> op = CheckOp(message, ops, decoder, store_);
    REMUL_RETURN_IF_ERROR(InOp(ops.size(), op.status()));
    for (const CheckedOp::Input& input : op->inputs)
      sent_bytes += std::ssize(input.view.source.bytes);
    ops.push_back(*std::move(op));
  }
  REMUL_RETURN_IF_ERROR(CheckOverlaps(ops));
  REMUL_RETURN_IF_ERROR(PlanResponse(ops, decoder));
  REMUL_ASSIGN_OR_RETURN(const int device, ChooseDevice(ops, scheduler));

  JobBuilder builder(store_, device, context_.caller);
  REMUL_RETURN_IF_ERROR(
      builder.Reserve(request_.ops_size(), sent_bytes + returned_bytes_));
  for (int i = 0; i < request_.ops_size(); ++i) {
    if (absl::Status status = Lower(
            ops[i], *response_.mutable_results(i)->mutable_outputs(0), builder);
        !status.ok()) {
      return absl::Status(
          status.code(),
          absl::StrFormat("ops[%d].%s, whose result is %s: %s", i, ops[i].kind,
                          ops[i].output.layout.ToString(), status.message()));
    }
  }
  std::unique_ptr<Job> job = std::move(builder).Build();
  repeatable_ &= job->work->repeatable;
  return job;
}

absl::Status Execution::PlanResponse(std::span<const CheckedOp> ops,
                                     const Decoder& decoder) {
  int64_t bytes = kReportBytes;
  for (const auto& [name, entry] : decoder.names()) {
    v1::NameGeneration& generation =
        *response_.mutable_report()->add_generations();
    generation.set_name(entry.name);
    generation.set_generation(entry.generation);
    bytes += kGenerationBytes + std::ssize(name);
  }
  for (size_t i = 0; i < ops.size(); ++i) {
    const CheckedOutput& output = ops[i].output;
    const auto in_output = [&](const absl::Status& status) {
      return InOp(i, In(ops[i].kind, In(output.field, status)));
    };
    v1::OutputResult& result = *response_.add_results()->add_outputs();
    bytes += kResultBytes;
    repeatable_ &= output.tensor == nullptr && !output.IsInline();
    if (output.message->has_store()) {
      REMUL_RETURN_IF_ERROR(in_output(
          In("store", keeper_.Add(output.message->store(), output.tensor,
                                  *result.mutable_stored()))));
      bytes += kTensorInfoBytes + kAxisBytes * output.layout.rank() +
               std::ssize(output.message->store().name());
    }
    if (output.IsInline()) {
      ToWire(output.layout, *result.mutable_layout());
      returned_bytes_ += output.layout.bytes();
      bytes += kResultBytes + kAxisBytes * output.layout.rank() +
               output.layout.bytes();
    }
    if (bytes > context_.max_response_bytes) {
      return in_output(absl::ResourceExhaustedError(absl::StrFormat(
          "inline_data of %s would bring the response to %d bytes, but the "
          "limit of a message is %d; store the result and read it by "
          "ReadTensor, or use a region",
          output.layout.ToString(), bytes, context_.max_response_bytes)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> Execution::ChooseDevice(std::span<const CheckedOp> ops,
                                            const Scheduler& scheduler) {
  absl::InlinedVector<const StoredTensor*, 4> operands;
  int64_t new_bytes = 0;
  for (const CheckedOp& op : ops) {
    for (const CheckedOp::Input& input : op.inputs) {
      if (input.view.source.tensor != nullptr)
        operands.push_back(input.view.source.tensor.get());
    }
    if (op.output.tensor != nullptr)
      new_bytes =
          std::min(new_bytes + op.output.layout.bytes(), int64_t{1} << 60);
  }
  std::sort(operands.begin(), operands.end());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  // Else the choice goes by load, and is to be made anew each time.
  repeatable_ &= store_.heaps.size() == 1 || request_.has_device() ||
                 absl::c_any_of(operands, [](const StoredTensor* tensor) {
                   return tensor->Devices().size() == 1;
                 });
  return scheduler.ChooseDevice(
      request_.has_device() ? std::optional(request_.device()) : std::nullopt,
      operands, new_bytes);
}

absl::Status Execution::Lower(const CheckedOp& op, v1::OutputResult& result,
                              JobBuilder& builder) {
  const auto compute = [&](const View& to) {
    if (!op.gemm) return builder.AddCopy(op.inputs[0].view, to);
    return builder.AddGemm(*op.gemm, op.inputs[0].view.source,
                           op.inputs[1].view.source,
                           op.inputs.back().view.source, to);
  };
  const CheckedOutput& output = op.output;
  std::optional<View> staged;
  if (output.IsInline()) {
    REMUL_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> data,
                           store_.staging.Take(output.layout.bytes()));
    returned_.push_back({data, output.layout.bytes(), &result});
    staged = View{output.layout, {.host = std::move(data)}};
  }
  const std::optional<View>& returned = staged ? staged : output.region;
  if (output.tensor == nullptr)
    return returned ? compute(*returned) : absl::OkStatus();

  const View kept{output.layout, {.tensor = output.tensor}};
  REMUL_RETURN_IF_ERROR(
      output.tensor->Allocate(context_.caller.tenant, builder.heap()));
  REMUL_RETURN_IF_ERROR(compute(kept));
  builder.ClearPadding(*output.tensor);
  return returned ? builder.AddCopy(kept, *returned) : absl::OkStatus();
}

absl::Status Execution::Finish(const Result& result) {
  REMUL_RETURN_IF_ERROR(result.status);
  REMUL_RETURN_IF_ERROR(keeper_.Commit(context_.caller));
  for (const Returned& output : returned_) {
    output.result->mutable_data()->assign(
        reinterpret_cast<const char*>(output.data.get()), output.bytes);
  }
  Encode(result, *response_.mutable_report());
  return absl::OkStatus();
}

}  // namespace remul::server
