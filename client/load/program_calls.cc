#include "client/load/program_calls.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/load/projection.h"
#include "common/status_macros.h"

namespace remul::load {
namespace {

using Values = std::vector<ProgramInfo::Value>;

// Of an input or an output in one call. Integers are sent as i32.
Geometry GeometryOf(const ProgramInfo::Value& value, const Work& work) {
  if (value.width == 0) return {DType::kI32, {work.rows}};
  return {value.dtype,
          {value.pooled ? work.sequences() : work.rows, value.width}};
}

// One of a program's inputs or outputs, for many calls.
struct Buffer {
  MutableView Of(int call) {
    return {array.data() + call * geometry.bytes(), geometry};
  }

  std::string name;
  Geometry geometry;
  Array array;
};

class ProgramCalls final : public Calls {
 public:
  ProgramCalls(const Work& work, Counts counts, RemoteProgram program,
               std::vector<Buffer> inputs, std::vector<Buffer> outputs)
      : Calls(work, counts),
        program_(std::move(program)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {
    for (int64_t left = work.rows; work.length > 0 && left > 0;
         left -= work.length)
      lengths_.push_back(static_cast<int32_t>(std::min(left, work.length)));
  }

  void Call(const Client& client, int input, int result, absl::Duration timeout,
            bool wait, Receiver& receiver) override {
    ProgramOptions options{.lengths = lengths_, .timeout = timeout};
    for (Buffer& output : outputs_)
      options.outputs.push_back({output.name, {output.Of(result)}});
    wait ? receiver(client.Run(program_, Inputs(input), options))
         : client.Submit(program_, Inputs(input), std::move(options),
                         std::ref(receiver));
  }

  absl::Status Check(const Client& client, int input, int result,
                     absl::Duration timeout) override {
    REMUL_ASSIGN_OR_RETURN(
        const ProgramResult alone,
        client.Run(program_, Inputs(input),
                   {.lengths = lengths_, .timeout = timeout}));
    for (Buffer& output : outputs_) {
      const size_t index = alone.IndexOf(output.name);
      if (index == alone.outputs.size() ||
          !AreClose(output.Of(result), alone.outputs[index].array.view())) {
        return absl::DataLossError(
            absl::StrCat("the output \"", output.name,
                         "\" differs from that of the same call made alone"));
      }
    }
    return absl::OkStatus();
  }

 private:
  ProgramInputs Inputs(int call) {
    ProgramInputs inputs;
    for (Buffer& input : inputs_)
      inputs.emplace_back(input.name, input.Of(call));
    return inputs;
  }

  const RemoteProgram program_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
  std::vector<int32_t> lengths_;
};

}  // namespace

absl::Status MeasureProgram(const Client& client, Work& work,
                            absl::Duration timeout) {
  REMUL_ASSIGN_OR_RETURN(const RemoteProgram program,
                         client.GetProgram(work.program, timeout));
  const ProgramInfo info = program.info();
  for (const auto& value : info.inputs)
    work.input_bytes += GeometryOf(value, work).bytes();
  for (const auto& value : info.outputs)
    work.output_bytes += GeometryOf(value, work).bytes();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Calls>> MakeProgramCalls(
    const Client& client, const Work& work, Calls::Counts counts, uint64_t seed,
    absl::Duration timeout) {
  REMUL_ASSIGN_OR_RETURN(RemoteProgram program,
                         client.GetProgram(work.program, timeout));
  const auto allocate = [&](const Values& values,
                            int calls) -> absl::StatusOr<std::vector<Buffer>> {
    std::vector<Buffer> buffers;
    for (const ProgramInfo::Value& value : values) {
      const Geometry one = GeometryOf(value, work);
      const Dims all = {calls * one.elements()};
      REMUL_ASSIGN_OR_RETURN(
          Array array, work.shared ? client.Empty(one.dtype(), all, timeout)
                                   : Array::Create(one.dtype(), all));
      buffers.push_back({value.name, one, std::move(array)});
    }
    return buffers;
  };
  const ProgramInfo info = program.info();
  REMUL_ASSIGN_OR_RETURN(auto inputs, allocate(info.inputs, 2 * counts.slots));
  REMUL_ASSIGN_OR_RETURN(auto outputs,
                         allocate(info.outputs, counts.slots + counts.samples));
  std::mt19937_64 random(seed);
  for (Buffer& input : inputs) {
    if (input.array.dtype() != DType::kI32) {
      FillRandom(input.array.view(), random());
      continue;
    }
    std::generate_n(input.array.data<int32_t>(), input.array.elements(),
                    [&] { return static_cast<int32_t>(random() % work.ids); });
  }
  // NaN, so that a result that was never written is wrong.
  for (Buffer& output : outputs)
    std::memset(output.array.data(), 0xff, output.array.bytes());
  return std::unique_ptr<Calls>(std::make_unique<ProgramCalls>(
      work, counts, std::move(program), std::move(inputs), std::move(outputs)));
}

}  // namespace remul::load
