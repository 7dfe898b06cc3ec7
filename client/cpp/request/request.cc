#include "client/cpp/request/request.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/handle.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "remul/operand.h"

namespace remul::internal {

absl::Status Within(absl::string_view place, const absl::Status& status) {
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

void SetLayout(const Geometry& geometry, std::span<const int64_t> strides,
               int64_t offset, v1::Layout& message) {
  const Dims& shape = geometry.shape();
  message.set_data_type(ToWire(geometry.dtype()));
  message.mutable_shape()->Assign(shape.begin(), shape.end());
  if (geometry.elements() == 0) return;
  message.set_offset(offset);
  if (IsPacked(shape, strides)) return;
  for (size_t i = 0; i < strides.size(); ++i)
    message.add_strides(shape[i] == 1 ? 0 : strides[i]);
}

Placement Call::placement() const {
  const Snapshots none;
  Request sample(*this, kNever, none);
  if (sample.Sign().key().empty()) sample.Encode().IgnoreError();
  return std::move(sample.placement());
}

Signature& Request::Sign() {
  if (!has_snapshots()) call_.Sign(*this);
  return signature_;
}

absl::Status Request::Encode() {
  if (std::exchange(encoded_, true)) return absl::OkStatus();
  followers_.clear();
  placement_.stored.clear();
  return call_.Encode(*this);
}

void Request::Sign(const Operand& operand) {
  if (const View* view = operand.host()) return signature_.AddArray(*view);
  if (operand.stored() == nullptr) return signature_.Spoil();
  const auto& [tensor, steps] = *operand.stored();
  placement_.stored.push_back(tensor.get());
  if (tensor->follows()) followers_.push_back(tensor.get());
  // Negative, unlike the first number of a host array.
  signature_.AddNumber(-tensor->serial());
  signature_.AddNumber(std::ssize(steps.steps()));
  for (const auto& [kind, arguments] : steps.steps()) {
    signature_.AddNumber(static_cast<int64_t>(kind));
    signature_.AddList(arguments);
  }
}

const ProgramInfo& Request::Follow(ProgramRef& program) {
  placement_.stored.push_back(&program);
  // What is signed and what is encoded must agree.
  if (std::exchange(program_, &program) == nullptr)
    program_info_ = program.info();
  return *program_info_;
}

absl::StatusOr<Request::Source> Request::Resolve(const char* field,
                                                 const Operand& operand) {
  const auto refuse = [field](const std::string& why) {
    return Within(field, absl::InvalidArgumentError(why));
  };
  if (const View* view = operand.host()) {
    const Geometry& geometry = view->geometry();
    if (!geometry.status().ok()) return Within(field, geometry.status());
    if (view->data() == nullptr && geometry.elements() > 0)
      return refuse("data is a null pointer");
    return Source{geometry, view->data()};
  }

  const ChainValue* value = operand.chained();
  if (value != nullptr &&
      (value->chain_ != chain_ || chain_outputs_[value->index_] < 0)) {
    return refuse(
        "this value is of a chain that is not being run, or is a gradient that "
        "is not wanted");
  }
  Source source = value != nullptr ? SourceOf(chain_outputs_[value->index_])
                                   : SourceOf(*operand.stored());
  Geometry& geometry = source.geometry;
  if (value != nullptr && value->steps_ != nullptr)
    geometry = value->steps_->Apply(std::move(geometry));
  if (!geometry.status().ok()) return Within(field, geometry.status());
  if (BackwardAxis(geometry) < 0) return source;
  return refuse(
      absl::StrFormat("axis %d runs backwards; slice a tensor on the server "
                      "with a positive step",
                      BackwardAxis(geometry)));
}

Request::Source Request::SourceOf(int index) const {
  const Output& output = outputs_[index];
  return {.geometry = Geometry(output.geometry.dtype(), output.shape),
          .output = index};
}

Request::Source Request::SourceOf(const StoredView& view) {
  TensorRef* stored = view.tensor.get();
  placement_.stored.push_back(stored);
  if (stored->follows()) {
    followers_.push_back(stored);
    const auto held = snapshots_.find(stored->name());
    if (held != snapshots_.end()) stored = held->second.get();
  }
  TensorRef::Version version = stored->version();
  if (!home_device_) home_device_ = version.device;
  return {view.steps.Apply(version.whole), nullptr, stored, std::move(version)};
}

bool Request::IsWholeOutput(const Source& source) const {
  const Geometry& geometry = source.geometry;
  return source.output >= 0 && IsPacked(geometry.shape(), geometry.strides()) &&
         geometry.elements() == outputs_[source.output].geometry.elements();
}

void Request::AddInput(const Source& source, v1::Tensor& message,
                       int accumulates_into) {
  const Geometry& geometry = source.geometry;
  if (source.output >= 0) {
    Output& output = outputs_[source.output];
    if (output.data == nullptr) output.fetch = false;
    message.mutable_op_output()->set_op(output.op);
    message.mutable_op_output()->set_output(output.number);
    links_.push_back({this->message().execute().ops_size() - 1,
                      message.mutable_op_output()});
    // Without a layout, the server may fuse the two ops.
    if (!IsWholeOutput(source) || geometry.shape() != output.geometry.shape()) {
      SetLayout(geometry, geometry.strides(), geometry.offset(),
                *message.mutable_layout());
    }
    return;
  }
  if (source.stored != nullptr) {
    SetLayout(geometry, geometry.strides(), geometry.offset(),
              *message.mutable_layout());
    v1::StoredTensor& key = *message.mutable_stored();
    source.stored->Identify(key);
    if (source.stored->follows())
      SetLayout(source.version->whole, {}, 0, *key.mutable_if_layout());
    return;
  }
  if (geometry.elements() == 0) {
    SetLayout(geometry, {}, 0, *message.mutable_layout());
    message.set_data("");
    return;
  }
  // An array that many ops share travels once. A lone op skips the search.
  const int index = static_cast<int>(inputs_.size());
  int original = index;
  if (this->message().execute().ops_size() > 1) {
    int& known =
        input_by_address_.try_emplace(source.data, index).first->second;
    if (known != index && inputs_[known].geometry != geometry) known = index;
    original = known;
  }
  inputs_.push_back({source.data, geometry, Packing::Natural(geometry),
                     &message, original, accumulates_into});
}

bool Request::ChangesNames() {
  const auto& ops = message().execute().ops();
  return message().has_append_rows() || message().has_create_index() ||
         message().has_update_index() ||
         std::any_of(ops.begin(), ops.end(),
                     std::mem_fn(&v1::Op::has_put_program)) ||
         message().delete_tensor().tensor().has_name() ||
         std::any_of(outputs_.begin(), outputs_.end(), [](const Output& out) {
           // A prepared call stores no name.
           return out.message != nullptr &&
                  !out.message->store().name().empty();
         });
}

bool Request::LeftNoTrace() {
  if (outcome() == CallOutcome::kNotStarted) return true;
  return !ChangesNames() &&
         std::none_of(outputs_.begin(), outputs_.end(),
                      [](const Output& out) { return out.in_place; });
}

std::string* Request::LeaseField() {
  if (message().stat_tensor().hold())
    return message().mutable_stat_tensor()->mutable_lease();
  for (const Output& output : outputs_) {
    if (output.message->has_store() && output.message->store().name().empty())
      return message().mutable_execute()->mutable_lease();
  }
  return nullptr;
}

void Request::ChooseHandles() {
  if (message().stat_tensor().hold())
    message().mutable_stat_tensor()->set_handle(
        chosen_.emplace_back(NewHandle()));
  for (const Output& output : outputs_) {
    if (output.message->has_store() && output.message->store().name().empty())
      output.message->mutable_store()->set_handle(
          chosen_.emplace_back(NewHandle()));
  }
}

const std::string& Request::NewTemporary() {
  return temporaries_.emplace_back(NewHandle());
}

const v1::OutputResult& Request::ResultOf(const Output& output) {
  const v1::LocalResponse& reply = response();
  const auto& results = reply.execute().results();
  const auto& outputs = reply.has_search_index()
                            ? reply.search_index().outputs()
                        : reply.has_fetch_rows() ? reply.fetch_rows().outputs()
                        : reply.has_list_ids()   ? reply.list_ids().outputs()
                        : output.op >= 0 && output.op < results.size()
                            ? results[output.op].outputs()
                            : v1::OpResult::default_instance().outputs();
  return output.number < outputs.size() ? outputs[output.number]
                                        : v1::OutputResult::default_instance();
}

absl::StatusOr<std::byte*> Request::Destination(Output& output) {
  if (output.data != nullptr) return output.data;
  REMUL_ASSIGN_OR_RETURN(output.array,
                         Array::Create(output.geometry.dtype(), output.shape));
  return output.array->data();
}

void Request::NoteGenerations() {
  if ((followers_.empty() && program_ == nullptr) || !response().has_execute())
    return;
  auto& used =
      *response().mutable_execute()->mutable_report()->mutable_generations();
  // The server saw handles in place of these names.
  for (const auto& [name, held] : snapshots_) {
    v1::NameGeneration& entry = *used.Add();
    entry.set_name(name);
    entry.set_generation(held->version().generation);
  }
  std::sort(used.pointer_begin(), used.pointer_end(),
            [](const auto* a, const auto* b) { return a->name() < b->name(); });
  const auto note = [&used](StoredRef* follower) {
    const auto entry = std::partition_point(
        used.begin(), used.end(),
        [&](const auto& other) { return other.name() < follower->name(); });
    if (entry != used.end() && entry->name() == follower->name())
      follower->set_generation(entry->generation());
  };
  std::ranges::for_each(followers_, note);
  if (program_ != nullptr) note(program_);
}

}  // namespace remul::internal
