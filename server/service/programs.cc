// The calls that look at stored programs, and what their ops share.

#include "server/service/programs.h"

#include <utility>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/service/decoder.h"
#include "server/service/list_page.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

// With the most inputs and outputs, a page still fits a packet of the local
// lane.
constexpr size_t kPageSize = 8;
constexpr int64_t kMostPageBytes = 64 * kKiB;

void Describe(const Program::Port& port, v1::ValueInfo& info) {
  info.set_name(port.name);
  info.set_data_type(static_cast<v1::DataType>(port.type.dtype));
  info.set_width(port.type.width);
  info.set_pooled(port.type.pooled);
}

uint64_t SignatureOf(const Program& program) {
  // FNV-1a, since every server must find the same.
  uint64_t hash = 0xcbf29ce484222325;
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const Program::Port& port : *ports) {
      for (const unsigned char byte :
           absl::StrCat(port.name, "\n", ports == &program.inputs,
                        DTypeName(port.type.dtype), " ", port.type.width, " ",
                        port.type.pooled, "\n"))
        hash = (hash ^ byte) * 0x100000001b3;
    }
  }
  return hash | 1;
}

}  // namespace

void Describe(const NameEntry& entry, v1::ProgramInfo& info) {
  const StoredProgram& stored = *entry.program;
  info.set_name(entry.name);
  info.set_generation(entry.generation);
  info.set_signature(stored.signature);
  info.set_fingerprint(stored.fingerprint);
  info.set_max_length(stored.program->max_length);
  for (const Program::Port& input : stored.program->inputs)
    Describe(input, *info.add_inputs());
  for (const Program::Port& output : stored.program->outputs)
    Describe(output, *info.add_outputs());
  absl::flat_hash_set<const StoredTensor*> counted;
  absl::btree_set<int> devices;
  for (const auto& tensor : stored.tensors) {
    if (!counted.insert(tensor.get()).second) continue;
    info.set_bytes(info.bytes() + tensor->padded().bytes());
    for (const int device : tensor->Devices()) devices.insert(device);
  }
  info.mutable_devices()->Add(devices.begin(), devices.end());
}

absl::StatusOr<std::shared_ptr<StoredProgram>> NewStoredProgram(
    Program program, std::span<const View> constants, const Store& store) {
  auto stored = std::make_shared<StoredProgram>();
  for (const int constant : program.stored)
    stored->tensors.push_back(constants[constant].source.tensor);
  for (const Program::Packed& packed : program.packed) {
    REMUL_ASSIGN_OR_RETURN(
        Layout layout,
        In("constants", Layout::Create(packed.dtype, Dims{packed.elements})));
    stored->tensors.push_back(store.NewTensor(std::move(layout)));
  }
  stored->signature = SignatureOf(program);
  stored->program = std::make_shared<const Program>(std::move(program));
  return stored;
}

std::string DefinitionOf(const CheckedOp& put, const Decoder& decoder) {
  const v1::Program& given = put.message->put_program().program();
  v1::PutProgram definition;
  definition.set_fingerprint(put.program->fingerprint);
  v1::Program& program = *definition.mutable_program();
  *program.mutable_nodes() = given.nodes();
  *program.mutable_outputs() = given.outputs();
  for (int i = 0; i < given.constants_size(); ++i) {
    v1::Tensor& constant = *program.add_constants();
    ToWire(put.inputs[i].view.layout, *constant.mutable_layout());
    const v1::StoredTensor& source = given.constants(i).stored();
    if (!source.has_name()) continue;
    constant.mutable_stored()->set_name(source.name());
    constant.mutable_stored()->set_if_generation(
        decoder.names().at(source.name()).generation);
  }
  return definition.SerializeAsString();
}

Constant AsConstant(const View& view) {
  const Layout& layout = view.layout;
  Constant constant{layout};
  if (view.source.tensor == nullptr || layout.elements() == 0 ||
      layout.rank() < 1 || layout.rank() > 2)
    return constant;
  if (const std::optional<Placement> placed =
          view.source.tensor->padded().Place(layout)) {
    constant.stored = {
        placed->offset,
        {.stride = {0, layout.rank() == 2 ? placed->strides[0] : 0,
                    placed->strides.back()},
         .margin = {Margin(), placed->margins[0], placed->margins[1]}}};
  }
  return constant;
}

absl::Status Service::StatProgram(const CallContext& context,
                                  const v1::StatProgramRequest& request,
                                  v1::StatProgramResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  REMUL_ASSIGN_OR_RETURN(
      const NameEntry found,
      Decoder(store_, context.caller.tenant).ResolveProgram(request.name(), 0));
  Describe(found, *response.mutable_program());
  return absl::OkStatus();
}

absl::Status Service::ListPrograms(const CallContext& context,
                                   const v1::ListProgramsRequest& request,
                                   v1::ListProgramsResponse& response) {
  REMUL_ASSIGN_OR_RETURN(const std::vector<NameEntry> page,
                         ListPage(store_, context, request, NameKind::kProgram,
                                  kPageSize, kMostPageBytes, response));
  for (const NameEntry& entry : page) Describe(entry, *response.add_programs());
  return absl::OkStatus();
}

}  // namespace remul::server
