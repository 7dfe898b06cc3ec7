#include "server/service/execution.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/executor/cost.h"
#include "server/service/overlaps.h"

namespace remul::server {
namespace {

// The most that a response takes for each of these, besides names and data.
constexpr int64_t kReportBytes = 144;
constexpr int64_t kResultBytes = 12;
constexpr int64_t kAlgorithmBytes = 17;
constexpr int64_t kAxisBytes = 10;
constexpr int64_t kTensorInfoBytes = 80;
constexpr int64_t kGenerationBytes = 20;

int64_t Nanoseconds(Clock::duration time) {
  return std::chrono::nanoseconds(time).count();
}

// Rough, since it goes by shapes alone.
double EstimateSeconds(std::span<const CheckedOp> ops,
                       const DeviceTraits& traits) {
  double computing = 0;
  double copying = 0;
  const auto copy = [&](const Layout& layout, bool stored) {
    copying += static_cast<double>(std::min(layout.elements(), layout.end()) *
                                   SizeOf(layout.dtype())) /
               (stored ? traits.memory_bytes_per_second
                       : traits.link_bytes_per_second);
  };
  for (const CheckedOp& op : ops) {
    for (const CheckedOp::Input& input : op.inputs)
      copy(input.view.layout, input.view.source.tensor != nullptr);
    for (const auto& output : op.outputs) {
      if (!output) continue;
      copy(output->layout, output->tensor != nullptr);
      if (output->gemm)
        computing += EstimateSeconds(output->gemm->desc, traits);
    }
  }
  return std::max(computing, copying);
}

absl::Status CheckFamilies(std::span<const CheckedOp> ops, int device,
                           uint32_t family) {
  for (size_t i = 0; i < ops.size(); ++i) {
    for (const auto& output : ops[i].outputs) {
      if (!output || output->family.value_or(family) == family) continue;
      const Algorithm pinned{*output->family,
                             *output->gemm->desc.spec().options.algorithm};
      return absl::FailedPreconditionError(absl::StrFormat(
          "ops[%d].%s.%salgorithm is %s, which device %d did not give: its "
          "model, library version or tuning "
          "flags differ; leave it out, and pin the one in the response",
          i, ops[i].kind,
          ops[i].message->has_gemm()         ? ""
          : &output == ops[i].outputs.data() ? "da."
                                             : "db.",
          Quoted(pinned.ToToken()), device));
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Encode(const Result& result, uint64_t request_id,
            v1::ExecuteResponse& response) {
  for (const auto& [id, algorithm] : result.algorithms)
    response.mutable_results(id.op)->mutable_outputs(id.output)->set_algorithm(
        algorithm.ToToken());
  v1::Report& report = *response.mutable_report();
  report.set_device(result.device);
  report.set_queue_ns(Nanoseconds(result.queued));
  report.set_run_ns(Nanoseconds(result.running));
  report.set_copy_ns(Nanoseconds(result.copying));
  report.set_compute_ns(Nanoseconds(result.computing));
  report.set_merged(result.merged);
  report.set_request_id(request_id);
}

absl::StatusOr<std::unique_ptr<Job>> Execution::Prepare(Scheduler& scheduler) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request_)));
  if (request_.ops().empty())
    return absl::InvalidArgumentError("ops has 0 entries; give one or more");
  if (request_.ops_size() > store_.limits.ops) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "ops has %d entries but the limit is %d (--max-ops); split the request",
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
  sources_.assign(decoder.sources().begin(), decoder.sources().end());
  REMUL_RETURN_IF_ERROR(CheckOverlaps(ops));
  FuseSelections(ops);
  REMUL_RETURN_IF_ERROR(LayOutResponse(ops, decoder));
  REMUL_ASSIGN_OR_RETURN(const int device, ChooseDevice(ops, scheduler));

  REMUL_RETURN_IF_ERROR(CheckFamilies(ops, device, scheduler.Family(device)));

  REMUL_RETURN_IF_ERROR(CountQueued(store_, context_, request_.ops_size(),
                                    sent_bytes + returned_bytes_));
  seconds_ = EstimateSeconds(ops, store_.heaps[device]->device().traits());
  REMUL_ASSIGN_OR_RETURN(Admission admission,
                         scheduler.Admit(context_.caller, device, seconds_));

  JobBuilder builder(store_, device, context_.caller);
  for (int i = 0; i < request_.ops_size(); ++i) {
    if (absl::Status status = Lower(ops, i, builder); !status.ok()) {
      const CheckedOutput& output =
          *(ops[i].outputs[0] ? ops[i].outputs[0] : ops[i].outputs[1]);
      return absl::Status(
          status.code(),
          absl::StrFormat("ops[%d].%s, whose result is %s: %s", i, ops[i].kind,
                          output.layout.ToString(), status.message()));
    }
  }
  REMUL_RETURN_IF_ERROR(outputs_.MakeHandles());
  std::unique_ptr<Job> job = std::move(builder).Build();
  job->admission = std::move(admission);
  repeatable_ &= job->work->repeatable;
  return job;
}

absl::Status Execution::LayOutResponse(std::span<const CheckedOp> ops,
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
    v1::OpResult& results = *response_.add_results();
    for (const auto& output : ops[i].outputs) {
      v1::OutputResult& result = *results.add_outputs();
      bytes += kResultBytes;
      if (!output) continue;
      if (const absl::Status status = LayOutOutput(*output, result, bytes);
          !status.ok())
        return InOp(i, In(ops[i].kind, In(output->field, status)));
    }
  }
  return absl::OkStatus();
}

absl::Status Execution::LayOutOutput(const CheckedOutput& output,
                                     v1::OutputResult& result, int64_t& bytes) {
  repeatable_ &=
      output.fused || (output.tensor == nullptr && !output.IsInline());
  if (output.gemm) bytes += kAlgorithmBytes;
  if (output.message->has_store()) {
    REMUL_RETURN_IF_ERROR(
        In("store", outputs_.Add(output.message->store(), output.tensor,
                                 *result.mutable_stored())));
    bytes += kTensorInfoBytes + kAxisBytes * output.layout.rank() +
             std::ssize(output.message->store().name());
  }
  if (output.IsInline()) {
    ToWire(output.layout, *result.mutable_layout());
    returned_bytes_ += output.layout.bytes();
    bytes += kResultBytes + kAxisBytes * output.layout.rank() +
             output.layout.bytes();
  }
  if (bytes <= context_.max_response_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "inline_data of %s would bring the response to %d bytes, but the "
      "limit of a message is %d; store the result and read it by "
      "ReadTensor, or use a region",
      output.layout.ToString(), bytes, context_.max_response_bytes));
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
    for (const auto& output : op.outputs) {
      if (output && output->tensor != nullptr && !output->fused)
        new_bytes =
            std::min(new_bytes + output->layout.bytes(), int64_t{1} << 60);
    }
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

absl::Status Execution::Lower(std::span<const CheckedOp> ops, int index,
                              JobBuilder& builder) {
  const CheckedOp& op = ops[index];
  std::array<Destination, 2> to;
  for (int i = 0; i < std::ssize(op.outputs); ++i) {
    const std::optional<CheckedOutput>& output = op.outputs[i];
    if (!output || output->fused) continue;
    REMUL_ASSIGN_OR_RETURN(to[i], Open(*output, {index, i}, builder));
    if (output->gemm && to[i].first)
      REMUL_RETURN_IF_ERROR(
          builder.AddGemm({index, i}, *output->gemm, *to[i].first));
  }
  if (op.message->has_copy() && to[0].first)
    REMUL_RETURN_IF_ERROR(builder.AddCopy(op.inputs[0].view, *to[0].first));
  if (op.message->has_top_k()) {
    // Both are computed, though only one may be wanted.
    for (int i = 0; i < 2; ++i) {
      if (to[i].first) continue;
      to[i].first = {op.outputs[i]->layout,
                     {.tensor = store_.NewTensor(op.outputs[i]->layout)}};
      REMUL_RETURN_IF_ERROR(builder.Allocate(*to[i].first->source.tensor));
    }
    const TopKViews best{*to[0].first, *to[1].first};
    const v1::Tensor& source = op.message->top_k().source();
    const OutputId id{source.op_output().op(), source.op_output().output()};
    REMUL_RETURN_IF_ERROR(
        source.has_op_output() && ops[id.op].outputs[id.output]->fused
            ? builder.AddTopK(id, *ops[id.op].outputs[id.output]->gemm, best)
            : builder.AddTopK(op.inputs[0].view, best));
  }
  for (const auto& [first, second] : to) {
    if (first && first->source.tensor != nullptr)
      builder.ClearPadding(*first->source.tensor);
    if (second) REMUL_RETURN_IF_ERROR(builder.AddCopy(*first, *second));
  }
  return absl::OkStatus();
}

absl::StatusOr<Execution::Destination> Execution::Open(
    const CheckedOutput& output, OutputId id, JobBuilder& builder) {
  std::optional<View> returned = output.region;
  if (output.IsInline()) {
    REMUL_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> data,
                           store_.staging.Take(output.layout.bytes()));
    returned_.push_back(
        {data, output.layout.bytes(),
         response_.mutable_results(id.op)->mutable_outputs(id.output)});
    returned = View{output.layout, {.host = std::move(data)}};
  }
  if (output.tensor == nullptr) return Destination{std::move(returned)};
  REMUL_RETURN_IF_ERROR(builder.Allocate(*output.tensor));
  return Destination{View{output.layout, {.tensor = output.tensor}},
                     std::move(returned)};
}

absl::Status Execution::Finish(const Result& result) {
  REMUL_RETURN_IF_ERROR(result.status);
  REMUL_RETURN_IF_ERROR(outputs_.Commit(context_.caller));
  for (const Returned& output : returned_) {
    output.result->mutable_data()->assign(
        reinterpret_cast<const char*>(output.data.get()), output.bytes);
  }
  Encode(result, context_.id, response_);
  return absl::OkStatus();
}

}  // namespace remul::server
