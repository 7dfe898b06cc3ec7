#include "client/cpp/request/programs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cpp/request/ops.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul::internal {
namespace {

using Values = std::vector<ProgramInfo::Value>;

// What `given` has for each of `values`, or null. `what` is for errors.
template <typename T>
absl::StatusOr<std::vector<const T*>> Arrange(
    const char* what, const Values& values,
    const std::vector<std::pair<std::string, T>>& given) {
  std::vector<const T*> arranged(values.size());
  for (const auto& [name, entry] : given) {
    const size_t index = IndexOf(values, name);
    if (index == values.size()) {
      const auto quote = [](std::string* text,
                            const ProgramInfo::Value& value) {
        absl::StrAppend(text, "\"", value.name, "\"");
      };
      return absl::InvalidArgumentError(absl::StrFormat(
          "the program has no %s \"%s\"; it has %s", what,
          absl::Utf8SafeCEscape(name), absl::StrJoin(values, ", ", quote)));
    }
    if (std::exchange(arranged[index], &entry) != nullptr) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the %s \"%s\" is given twice", what, name));
    }
  }
  return arranged;
}

// `rows` is that of the inputs before this one, or negative.
absl::Status CheckInput(const ProgramInfo::Value& value, const Geometry& given,
                        int64_t rows) {
  const bool integers = value.width == 0;
  const DType dtype = given.dtype();
  const bool fits = integers ? given.rank() == 1 && (dtype == DType::kI32 ||
                                                     dtype == DType::kI64)
                             : given.rank() == 2 && dtype == value.dtype &&
                                   given.shape()[1] == value.width;
  if (fits && (rows < 0 || given.shape()[0] == rows)) return absl::OkStatus();
  const std::string count = rows < 0 ? "rows" : absl::StrCat(rows);
  return absl::InvalidArgumentError(absl::StrFormat(
      "the input \"%s\" is %s but must be %s", value.name, Describe(given),
      integers ? absl::StrFormat("i32[%s] or i64[%s]", count, count)
               : absl::StrFormat("%s[%s, %d]", DTypeName(value.dtype), count,
                                 value.width)));
}

absl::StatusOr<Values> ValuesOf(
    const google::protobuf::RepeatedPtrField<v1::ValueInfo>& messages) {
  Values values;
  for (const v1::ValueInfo& message : messages) {
    REMUL_ASSIGN_OR_RETURN(const DType dtype,
                           FromWire(message.data_type(), "data_type"));
    values.push_back(
        {message.name(), dtype, message.width(), message.pooled()});
  }
  return values;
}

}  // namespace

absl::Status AddPutProgram(const v1::Program& program,
                           const std::vector<Operand>& constants,
                           const v1::Store& store,
                           const std::string& fingerprint, Request& request) {
  REMUL_RETURN_IF_ERROR(CheckText("fingerprint", fingerprint));
  v1::PutProgram& put = *AddOp(request).mutable_put_program();
  *put.mutable_program() = program;
  *put.mutable_store() = store;
  put.set_fingerprint(fingerprint);
  request.placement().stores = true;
  for (size_t i = 0; i < constants.size(); ++i) {
    REMUL_ASSIGN_OR_RETURN(
        const Request::Source source,
        request.Resolve(absl::StrCat("constants[", i, "]").c_str(),
                        constants[i]));
    request.AddInput(source, *put.mutable_program()->add_constants());
  }
  return absl::OkStatus();
}

absl::Status AddRunProgram(ProgramRef& program, const ProgramInputs& inputs,
                           const ProgramOptions& options, Request& request) {
  const ProgramInfo& info = request.Follow(program);
  REMUL_ASSIGN_OR_RETURN(const auto operands,
                         Arrange("input", info.inputs, inputs));
  REMUL_ASSIGN_OR_RETURN(const auto targets,
                         Arrange("output", info.outputs, options.outputs));
  v1::RunProgram& run = *AddOp(request).mutable_run_program();
  run.set_name(program.name());
  run.set_if_generation(options.if_generation);
  run.set_signature(info.signature);
  run.mutable_lengths()->Add(options.lengths.begin(), options.lengths.end());

  int64_t rows = -1;
  for (size_t i = 0; i < operands.size(); ++i) {
    const ProgramInfo::Value& value = info.inputs[i];
    if (operands[i] == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the input \"%s\" is missing", value.name));
    }
    REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                           request.Resolve(value.name.c_str(), *operands[i]));
    REMUL_RETURN_IF_ERROR(CheckInput(value, source.geometry, rows));
    rows = source.geometry.shape()[0];
    request.AddInput(source, *run.add_inputs());
  }
  const int64_t sequences = options.lengths.empty()
                                ? std::min<int64_t>(rows, 1)
                                : std::ssize(options.lengths);
  for (int i = 0; i < std::ssize(targets); ++i) {
    const auto& [name, dtype, width, pooled] = info.outputs[i];
    const absl::Status status =
        AddOutput(i, Geometry(dtype, {pooled ? sequences : rows, width}),
                  targets[i] != nullptr ? Target("out", *targets[i]) : Target(),
                  *run.add_outputs(), request);
    if (!status.ok()) return Within(name, status);
  }
  return absl::OkStatus();
}

void SignRunProgram(ProgramRef& program, const ProgramInputs& inputs,
                    const ProgramOptions& options, Request& request) {
  // Bound like this, a new option does not compile until it is named.
  const auto& [lengths, outputs, if_generation, device, timeout] = options;
  const ProgramInfo& info = request.Follow(program);
  Signature& signature = request.signature();
  // Negative, unlike the first number of a product.
  signature.AddNumber(-program.serial());
  signature.AddNumber(static_cast<int64_t>(info.signature));
  signature.AddNumber(static_cast<int64_t>(if_generation));
  signature.AddNumber(device ? *device : int64_t{1} << 32);
  signature.AddList(lengths);
  signature.AddNumber(std::ssize(inputs));
  for (const auto& [name, operand] : inputs) {
    signature.AddNumber(static_cast<int64_t>(IndexOf(info.inputs, name)));
    request.Sign(operand);
  }
  signature.AddNumber(std::ssize(outputs));
  for (const auto& [name, output] : outputs) {
    const auto& [out, keep] = output;
    signature.AddNumber(static_cast<int64_t>(IndexOf(info.outputs, name)));
    signature.AddNumber((out ? 2 : 0) + (keep ? 1 : 0));
    if (out) signature.AddArray(*out);
  }
}

size_t IndexOf(const Values& values, std::string_view name) {
  return std::ranges::find(values, name, &ProgramInfo::Value::name) -
         values.begin();
}

absl::StatusOr<std::shared_ptr<ProgramRef>> ReferTo(
    std::shared_ptr<Owner> owner, const v1::ProgramInfo& message) {
  auto info = std::make_shared<ProgramInfo>(
      ProgramInfo{.signature = message.signature(),
                  .fingerprint = message.fingerprint(),
                  .bytes = message.bytes(),
                  .max_length = message.max_length()});
  REMUL_ASSIGN_OR_RETURN(info->inputs, ValuesOf(message.inputs()));
  REMUL_ASSIGN_OR_RETURN(info->outputs, ValuesOf(message.outputs()));
  return std::make_shared<ProgramRef>(std::move(owner), message.name(),
                                      message.generation(), std::move(info));
}

}  // namespace remul::internal
