#include "server/service/response_writer.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/service/programs.h"

namespace remul::server {
namespace {

// The most that a response takes for each of these, besides names and data.
constexpr int64_t kReportBytes = 144;
constexpr int64_t kResultBytes = 12;
constexpr int64_t kAlgorithmBytes = 17;
constexpr int64_t kAxisBytes = 10;
constexpr int64_t kTensorInfoBytes = 80;
constexpr int64_t kGenerationBytes = 20;
constexpr int64_t kValueInfoBytes = 16 + ProgramLimits::kNameBytes;

int64_t Nanoseconds(Clock::duration time) {
  return std::chrono::nanoseconds(time).count();
}

}  // namespace

void Encode(const Result& result, uint64_t request_id,
            v1::ExecuteResponse& response) {
  for (const auto& [id, algorithm] : result.algorithms)
    response.mutable_results(id.op)->mutable_outputs(id.output)->set_algorithm(
        algorithm.ToToken());
  Encode(result, request_id, *response.mutable_report());
}

void Encode(const Result& result, uint64_t request_id, v1::Report& report) {
  report.set_device(result.device);
  report.set_queue_ns(Nanoseconds(result.queued));
  report.set_run_ns(Nanoseconds(result.running));
  report.set_copy_ns(Nanoseconds(result.copying));
  report.set_compute_ns(Nanoseconds(result.computing));
  report.set_merged(result.merged);
  report.set_request_id(request_id);
}

absl::Status ResponseWriter::LayOut(std::span<const CheckedOp> ops,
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
    if (ops[i].message->has_put_program())
      REMUL_RETURN_IF_ERROR(InOp(
          i,
          In(ops[i].kind, LayOutProgram(ops[i], decoder,
                                        *results.mutable_program(), bytes))));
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

absl::Status ResponseWriter::LayOutProgram(const CheckedOp& op,
                                           const Decoder& decoder,
                                           v1::ProgramInfo& info,
                                           int64_t& bytes) {
  const v1::Store& store = op.message->put_program().store();
  REMUL_RETURN_IF_ERROR(
      In("store",
         outputs_.Add(store, op.program, DefinitionOf(op, decoder), info)));
  const Program& program = *op.program->program;
  bytes += kTensorInfoBytes + std::ssize(store.name()) +
           std::ssize(op.program->fingerprint) +
           kValueInfoBytes *
               (std::ssize(program.inputs) + std::ssize(program.outputs));
  if (bytes <= context_.max_response_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("program would bring the response to %d bytes, but the "
                      "limit of a message is %d; split the request",
                      bytes, context_.max_response_bytes));
}

absl::Status ResponseWriter::LayOutOutput(const CheckedOutput& output,
                                          v1::OutputResult& result,
                                          int64_t& bytes) {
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
    inline_bytes_ += output.layout.bytes();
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

absl::StatusOr<View> ResponseWriter::NewInline(OutputId id,
                                               const Layout& layout) {
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> data,
                         store_.staging.Take(layout.bytes()));
  inline_.push_back(
      {data, layout.bytes(),
       response_.mutable_results(id.op)->mutable_outputs(id.output)});
  return View{layout, {.host = std::move(data)}};
}

absl::Status ResponseWriter::Finish(const Result& result, NameWriter& names) {
  REMUL_RETURN_IF_ERROR(result.status);
  REMUL_RETURN_IF_ERROR(outputs_.Commit(context_.caller, names));
  for (const Inline& output : inline_) {
    output.result->mutable_data()->assign(
        reinterpret_cast<const char*>(output.data.get()), output.bytes);
  }
  Encode(result, context_.id, response_);
  return absl::OkStatus();
}

}  // namespace remul::server
