#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/program/compile.h"
#include "server/service/decode_graph.h"
#include "server/service/ops/kinds.h"
#include "server/service/programs.h"

namespace remul::server {
namespace {

constexpr size_t kMostFingerprintBytes = 256;

// For an error that starts with the name of a repeated field.
absl::Status AtIndex(std::string_view field, int index,
                     const absl::Status& status) {
  if (status.ok()) return status;
  std::string message(status.message());
  return {status.code(),
          message.insert(field.size(), absl::StrCat("[", index, "]"))};
}

absl::StatusOr<Program> CheckProgram(const v1::Program& message,
                                     OpChecker& checker) {
  REMUL_ASSIGN_OR_RETURN(Graph graph, DecodeGraph(message));
  for (int i = 0; i < message.constants_size(); ++i) {
    const absl::StatusOr<View> constant =
        checker.AddInput("constants", message.constants(i));
    REMUL_RETURN_IF_ERROR(AtIndex("constants", i, constant.status()));
    graph.constants.push_back(AsConstant(*constant));
  }
  return Compile(std::move(graph), Origin::kProgram,
                 checker.store().heaps.front()->device().traits());
}

std::vector<View> ConstantsOf(const CheckedOp& put) {
  std::vector<View> constants;
  constants.reserve(put.inputs.size());
  for (const CheckedOp::Input& input : put.inputs)
    constants.push_back(input.view);
  return constants;
}

// Gives the input's rows.
absl::StatusOr<int64_t> CheckInput(const Program::Port& port,
                                   const v1::Tensor& message,
                                   OpChecker& checker) {
  REMUL_ASSIGN_OR_RETURN(const View input, checker.AddInput("inputs", message));
  const Layout& layout = input.layout;
  const auto [dtype, width, pooled] = port.type;
  if (port.type.is_integer()
          ? layout.rank() != 1 ||
                (layout.dtype() != DType::kI32 && layout.dtype() != DType::kI64)
          : layout.rank() != 2 || layout.dtype() != dtype ||
                layout.shape()[1] != width) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "inputs is %s, but the input %s needs %s", layout.ToString(),
        Quoted(port.name),
        port.type.is_integer()
            ? "i32[rows] or i64[rows]"
            : absl::StrFormat("%s[rows, %d]", DTypeName(dtype), width)));
  }
  if (port.type.is_integer() && input.source.tensor != nullptr) {
    return absl::InvalidArgumentError(
        absl::StrFormat("inputs is on the device, but the integers of %s must "
                        "come in data or a region",
                        Quoted(port.name)));
  }
  if (layout.shape()[0] <= ProgramLimits::kRows) return layout.shape()[0];
  return absl::ResourceExhaustedError(
      absl::StrFormat("inputs has %d rows but the limit is %d; split the call",
                      layout.shape()[0], ProgramLimits::kRows));
}

absl::StatusOr<BatchSize> CheckLengths(const v1::RunProgram& message,
                                       const Program& program, int64_t rows) {
  if (message.lengths().empty()) {
    if (rows <= program.max_length)
      return BatchSize{rows, rows > 0 ? 1 : 0, rows * rows};
    return absl::InvalidArgumentError(
        absl::StrFormat("lengths is empty, so the %d rows are one sequence, "
                        "but the program takes sequences of at most %d",
                        rows, program.max_length));
  }
  BatchSize size;
  int64_t sum = 0;
  for (const int64_t length : message.lengths()) {
    if (length < 1 || length > program.max_length) {
      return absl::InvalidArgumentError(
          absl::StrFormat("lengths[%d] is %d, but the program takes sequences "
                          "of from 1 to %d rows",
                          size.sequences, length, program.max_length));
    }
    sum += length;
    size += {length, 1, sum <= rows ? length * length : 0};
  }
  if (sum == rows) return size;
  return absl::InvalidArgumentError(absl::StrFormat(
      "lengths add up to %d, but the inputs have %d rows", sum, rows));
}

absl::Status CheckCount(const char* field, int given, size_t wanted) {
  if (std::cmp_equal(given, wanted)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s has %d entries but the program has %d", field, given, wanted));
}

}  // namespace

absl::Status Check(const v1::PutProgram& put, OpChecker& checker) {
  REMUL_RETURN_IF_ERROR(CheckKnown(put));
  if (put.store().name().empty())
    return absl::InvalidArgumentError(
        "store.name is empty; a program needs one");
  if (put.fingerprint().size() > kMostFingerprintBytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("fingerprint has %d bytes but the limit is %d",
                        put.fingerprint().size(), kMostFingerprintBytes));
  }
  REMUL_ASSIGN_OR_RETURN(Program program,
                         In("program", CheckProgram(put.program(), checker)));
  const std::vector<View> constants = ConstantsOf(checker.op());
  REMUL_ASSIGN_OR_RETURN(
      std::shared_ptr<StoredProgram> stored,
      In("program",
         NewStoredProgram(std::move(program), constants, checker.store())));
  REMUL_ASSIGN_OR_RETURN(stored->counted, checker.decoder().CountAsTensors(
                                              CountOf(*stored->program)));
  stored->fingerprint = put.fingerprint();
  checker.op().program = std::move(stored);
  return absl::OkStatus();
}

absl::Status LowerPutProgram(const CheckedOp& op, Lowering& lowering) {
  const std::vector<View> constants = ConstantsOf(op);
  const Program& program = *op.program->program;
  for (size_t i = 0; i < program.packed.size(); ++i) {
    REMUL_RETURN_IF_ERROR(lowering.builder.AddPacking(
        program.packed[i], constants,
        op.program->tensors[program.stored.size() + i]));
  }
  return absl::OkStatus();
}

absl::Status Check(const v1::RunProgram& run, OpChecker& checker) {
  REMUL_RETURN_IF_ERROR(CheckKnown(run));
  REMUL_ASSIGN_OR_RETURN(
      const NameEntry found,
      checker.decoder().ResolveProgram(run.name(), run.if_generation()));
  if (run.signature() == 0)
    return absl::InvalidArgumentError(
        "signature is missing; give the one that StatProgram tells");
  if (run.signature() != found.program->signature) {
    return absl::FailedPreconditionError(
        absl::StrFormat("signature is not that of %s, which now has other "
                        "inputs or outputs; look it up again",
                        Quoted(run.name())));
  }
  const Program& program = *found.program->program;
  REMUL_RETURN_IF_ERROR(
      CheckCount("inputs", run.inputs_size(), program.inputs.size()));
  if (!run.outputs().empty())
    REMUL_RETURN_IF_ERROR(
        CheckCount("outputs", run.outputs_size(), program.outputs.size()));
  int64_t rows = 0;
  for (int i = 0; i < run.inputs_size(); ++i) {
    const absl::StatusOr<int64_t> given =
        CheckInput(program.inputs[i], run.inputs(i), checker);
    REMUL_RETURN_IF_ERROR(AtIndex("inputs", i, given.status()));
    if (i > 0 && *given != rows) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "inputs[%d], %s, has %d rows but %s has %d; all need the same", i,
          Quoted(program.inputs[i].name), *given,
          Quoted(program.inputs[0].name), rows));
    }
    rows = *given;
  }
  CheckedOp& op = checker.op();
  REMUL_ASSIGN_OR_RETURN(op.size, CheckLengths(run, program, rows));
  for (int i = 0; i < std::ssize(program.outputs); ++i) {
    const auto [dtype, width, pooled] = program.outputs[i].type;
    REMUL_ASSIGN_OR_RETURN(
        const Layout layout,
        Layout::Create(dtype, Dims{pooled ? op.size.sequences : rows, width}));
    REMUL_RETURN_IF_ERROR(AtIndex(
        "outputs", i,
        checker.AddOutput("outputs",
                          run.outputs().empty() ? v1::Output::default_instance()
                                                : run.outputs(i),
                          layout)));
  }
  // They only matter for the choice of a device.
  if (checker.store().heaps.size() > 1) {
    for (const auto& tensor : found.program->tensors)
      op.inputs.push_back({"name", {tensor->layout(), {.tensor = tensor}}});
  }
  op.program = found.program;
  return absl::OkStatus();
}

absl::Status LowerRunProgram(const CheckedOp& op, Lowering& lowering) {
  const Program& program = *op.program->program;
  ProgramTask task{.program = op.program->program,
                   .tensors = op.program->tensors,
                   .outputs = lowering.targets,
                   .size = {op.size.rows},
                   .op = lowering.index};
  for (size_t i = 0; i < program.inputs.size(); ++i)
    task.inputs.push_back(op.inputs[i].view);
  const auto whole = static_cast<int32_t>(op.size.rows);
  if (program.has_sequences()) {
    const auto& lengths = op.message->run_program().lengths();
    task.lengths = lengths.empty() ? std::span(&whole, 1)
                                   : std::span(lengths.data(), lengths.size());
    task.size = op.size;
  }
  return lowering.builder.AddProgram(task);
}

}  // namespace remul::server
