// A program's one part has its definition, and then the constants that it
// uses, as matrices. So it can be compiled again for any device.

#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/program/compile.h"
#include "server/service/decode_graph.h"
#include "server/service/durable/kinds.h"
#include "server/service/programs.h"

namespace remul::server {
namespace {

constexpr char kDefinition[] = "definition";
// Ends the key of a constant that is saved column by column.
constexpr char kTransposed[] = ".T";

// Each place in the program's packed tensors that has the constant.
using Places = std::vector<View>;

absl::StatusOr<std::vector<Places>> PackedPlaces(const StoredProgram& stored,
                                                 int constants) {
  const Program& program = *stored.program;
  std::vector<Places> places(constants);
  for (size_t i = 0; i < program.packed.size(); ++i) {
    for (const auto& [constant, offset, size, strides] :
         program.packed[i].parts) {
      if (!constant) continue;
      REMUL_ASSIGN_OR_RETURN(
          Layout layout,
          Layout::Create(program.packed[i].dtype, size, strides, offset));
      places[*constant].push_back(
          {std::move(layout),
           {.tensor = stored.tensors[program.stored.size() + i]}});
    }
  }
  return places;
}

// A constant in the part.
struct Saved {
  int constant = 0;
  bool transposed = false;
  int64_t bytes = 0;
};

// Gives the constants that follow it.
absl::StatusOr<std::vector<Saved>> ReadDefinition(RecordReader& reader,
                                                  v1::PutProgram& definition) {
  REMUL_ASSIGN_OR_RETURN(const bool found, reader.NextPart());
  if (!found) return reader.Damaged("it has no part");
  REMUL_ASSIGN_OR_RETURN(const auto entries, reader.Tensors());
  if (entries.empty() || entries[0].name != kDefinition)
    return reader.Damaged("its header is wrong");
  std::string serialized(entries[0].end - entries[0].begin, 0);
  REMUL_RETURN_IF_ERROR(reader.Read(serialized));
  if (!definition.ParseFromString(serialized))
    return reader.Damaged("its definition is wrong");
  std::vector<Saved> list;
  for (const Safetensors::Entry& entry : std::span(entries).subspan(1)) {
    Saved& saved = list.emplace_back();
    absl::string_view key = entry.name;
    saved.transposed = absl::ConsumeSuffix(&key, kTransposed);
    saved.bytes = entry.end - entry.begin;
    if (!absl::SimpleAtoi(key, &saved.constant) || saved.constant < 0 ||
        saved.constant >= definition.program().constants_size())
      return reader.Damaged("its header is wrong");
  }
  return list;
}

// A constant is a view of the name that it came from, if that is unchanged.
// Otherwise it has no source, and lies as it was saved.
absl::StatusOr<std::vector<View>> FindConstants(const v1::Program& message,
                                                std::span<const Saved> list,
                                                const Loading& loading) {
  std::vector<View> constants;
  for (const v1::Tensor& constant : message.constants()) {
    REMUL_ASSIGN_OR_RETURN(Layout layout, FromWire(constant.layout()));
    const absl::StatusOr<NameEntry> named =
        loading.store.names.Find(loading.tenant, constant.stored().name());
    const bool unchanged =
        named.ok() && named->on_disk &&
        named->generation == constant.stored().if_generation();
    constants.push_back(
        {std::move(layout), {.tensor = unchanged ? named->tensor : nullptr}});
  }
  for (const Saved& saved : list) {
    auto& [layout, source] = constants[saved.constant];
    if (source.tensor != nullptr) continue;
    const bool by_columns = saved.transposed && layout.rank() == 2;
    REMUL_ASSIGN_OR_RETURN(
        layout,
        Layout::Create(layout.dtype(), layout.shape(),
                       by_columns ? Dims{1, layout.shape()[0]} : Dims()));
  }
  return constants;
}

absl::StatusOr<Program> Recompile(const v1::Program& message,
                                  std::span<const View> constants,
                                  const Store& store) {
  REMUL_ASSIGN_OR_RETURN(Graph graph, DecodeGraph(message));
  for (const View& constant : constants)
    graph.constants.push_back(AsConstant(constant));
  return Compile(std::move(graph), Origin::kProgram,
                 store.heaps.front()->device().traits());
}

// Gives the packed tensors their memory, their zeros, and the constants that
// have a source.
absl::Status PackKnown(const StoredProgram& stored,
                       std::span<const View> constants, Loading& loading) {
  const Program& program = *stored.program;
  int64_t bytes = 0;
  for (const Program::Packed& packed : program.packed) bytes += packed.bytes();
  REMUL_ASSIGN_OR_RETURN(const int device, loading.ChooseDevice(bytes));
  JobBuilder builder = loading.copier.NewJob(device);
  for (size_t i = 0; i < program.packed.size(); ++i) {
    Program::Packed packed = program.packed[i];
    std::erase_if(packed.parts, [&](const Program::Packed::Part& part) {
      return part.constant &&
             constants[*part.constant].source.tensor == nullptr;
    });
    REMUL_RETURN_IF_ERROR(builder.AddPacking(
        packed, constants, stored.tensors[program.stored.size() + i]));
  }
  REMUL_RETURN_IF_ERROR(loading.copier.Start(std::move(builder)));
  return loading.copier.Wait();
}

absl::Status ReadConstants(const StoredProgram& stored,
                           std::span<const View> constants,
                           std::span<const Saved> list, Loading& loading) {
  RecordReader& reader = loading.reader;
  REMUL_ASSIGN_OR_RETURN(
      std::vector<Places> unfilled,
      PackedPlaces(stored, static_cast<int>(constants.size())));
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i].source.tensor != nullptr) unfilled[i].clear();
  }
  for (const Saved& saved : list) {
    Places places = std::exchange(unfilled[saved.constant], {});
    if (places.empty()) {
      REMUL_RETURN_IF_ERROR(reader.Skip(saved.bytes));
      continue;
    }
    for (View& place : places) {
      if (place.layout.bytes() != saved.bytes)
        return reader.Damaged("its header is wrong");
      if (saved.transposed) place.layout = place.layout.Transposed();
    }
    REMUL_RETURN_IF_ERROR(loading.copier.Fill(
        places, [&](std::span<char> bytes) { return reader.Read(bytes); }));
  }
  if (!absl::c_all_of(unfilled,
                      [](const Places& left) { return left.empty(); }))
    return reader.Damaged("a constant is missing");
  REMUL_ASSIGN_OR_RETURN(const bool more, reader.NextPart());
  return more ? reader.Damaged("it has too many parts") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<PartTensor>> SaveProgram(
    const StoredProgram& program, const std::string& serialized,
    Record& record) {
  record.kind = kProgramKind;
  record.device = program.tensors.empty() ? 0 : program.tensors.back()->home();

  v1::PutProgram definition;
  if (!definition.ParseFromString(serialized))
    return absl::InternalError("the program has no definition");
  const auto& constants = definition.program().constants();
  REMUL_ASSIGN_OR_RETURN(std::vector<Places> places,
                         PackedPlaces(program, constants.size()));
  for (size_t i = 0; i < program.program->stored.size(); ++i) {
    const int constant = program.program->stored[i];
    REMUL_ASSIGN_OR_RETURN(Layout layout,
                           FromWire(constants[constant].layout()));
    if (layout.rank() == 1) {
      REMUL_ASSIGN_OR_RETURN(layout,
                             layout.BroadcastTo(Dims{1, layout.elements()}));
    }
    places[constant] = {{std::move(layout), {.tensor = program.tensors[i]}}};
  }
  REMUL_ASSIGN_OR_RETURN(
      const Layout bytes,
      Layout::Create(DType::kI8, Dims{std::ssize(serialized)}));
  std::vector<PartTensor> tensors = {
      {kDefinition, bytes, {bytes, {.bytes = serialized}}}};
  for (size_t constant = 0; constant < places.size(); ++constant) {
    if (places[constant].empty()) continue;
    View& matrix = places[constant][0];
    const bool transposed =
        matrix.layout.shape()[0] > 1 &&
        matrix.layout.strides()[0] < matrix.layout.strides()[1];
    if (transposed) matrix.layout = matrix.layout.Transposed();
    REMUL_ASSIGN_OR_RETURN(
        Layout packed,
        Layout::Create(matrix.layout.dtype(), matrix.layout.shape()));
    tensors.push_back({absl::StrCat(constant, transposed ? kTransposed : ""),
                       std::move(packed), std::move(matrix)});
  }
  return tensors;
}

absl::StatusOr<NameEntry> LoadProgram(Loading& loading) {
  v1::PutProgram definition;
  REMUL_ASSIGN_OR_RETURN(const std::vector<Saved> list,
                         ReadDefinition(loading.reader, definition));
  const v1::Program& message = definition.program();
  REMUL_ASSIGN_OR_RETURN(const std::vector<View> constants,
                         FindConstants(message, list, loading));
  REMUL_ASSIGN_OR_RETURN(Program program,
                         Recompile(message, constants, loading.store));
  REMUL_ASSIGN_OR_RETURN(
      std::shared_ptr<StoredProgram> stored,
      NewStoredProgram(std::move(program), constants, loading.store));
  REMUL_ASSIGN_OR_RETURN(
      stored->counted,
      loading.store.budget.Reserve(loading.store.tensor_count, loading.tenant,
                                   CountOf(*stored->program)));
  stored->fingerprint = definition.fingerprint();
  REMUL_RETURN_IF_ERROR(PackKnown(*stored, constants, loading));
  REMUL_RETURN_IF_ERROR(ReadConstants(*stored, constants, list, loading));
  return NameEntry{.program = std::move(stored)};
}

}  // namespace remul::server
