#include "client/cpp/stored.h"

#include "client/cpp/fleet.h"
#include "client/cpp/ops.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul {
namespace internal {

absl::StatusOr<std::shared_ptr<Stored>> Stored::Create(
    Session& session, const v1::TensorInfo& info) {
  REMUL_ASSIGN_OR_RETURN(const Layout layout, FromWire(info.layout()));
  return Create(session, info, Geometry(layout.dtype(), layout.shape()));
}

std::shared_ptr<Stored> Stored::Create(Session& session,
                                       const v1::TensorInfo& info,
                                       Geometry whole) {
  return std::make_shared<Stored>(
      session.shared_from_this(), info.handle(), info.name(),
      info.preloaded() && info.handle().empty(),
      Version{std::move(whole), info.generation(),
              info.devices().empty() ? 0 : info.devices(0)});
}

absl::StatusOr<std::shared_ptr<Stored>> Stored::Find(Session& session,
                                                     const std::string& name,
                                                     bool hold,
                                                     Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  return session.Call(
      deadline,
      [&](Request& request) {
        v1::StatTensorRequest& stat = *request.message().mutable_stat_tensor();
        stat.mutable_tensor()->set_name(name);
        stat.set_hold(hold);
        return absl::OkStatus();
      },
      [&](Session&, Request& request) {
        return Create(session, request.response().stat_tensor().tensor());
      });
}

Stored::Stored(std::shared_ptr<Session> session, std::string handle,
               std::string name, bool preloaded, Version version)
    : session_(std::move(session)),
      handle_(std::move(handle)),
      name_(std::move(name)),
      preloaded_(preloaded),
      version_(std::move(version)) {}

Stored::~Stored() {
  if (!follows()) session_->Discard(handle_);
}

void Stored::Identify(v1::StoredTensor& key) const {
  follows() ? key.set_name(name_) : key.set_handle(handle_);
}

Stored::Version Stored::version() const {
  const Lock lock(mutex_);
  return version_;
}

void Stored::set_version(Version version) {
  const Lock lock(mutex_);
  if (version.whole != version_.whole) serial_ = NextSerial();
  version_ = std::move(version);
}

void Stored::set_generation(uint64_t generation) {
  const Lock lock(mutex_);
  version_.generation = generation;
}

}  // namespace internal

using internal::After;
using internal::Request;
using internal::Session;
using internal::Stored;
using internal::ViewSteps;

namespace {

// Fetches into `out`, or if that is null into a new array.
absl::StatusOr<Array> Fetch(const RemoteTensor& tensor, const MutableView* out,
                            absl::Duration timeout) {
  internal::Target target;
  target.out = out;
  return internal::StoredView::Of(tensor).stored().session().Call(
      After(timeout),
      [&](Request& request) {
        return AddCopy("tensor", tensor, target, request);
      },
      [](Session&, Request& request) -> absl::StatusOr<Array> {
        return std::move(request.outputs()[0].array).value_or(Array());
      },
      [&] { return internal::Needs::Of(tensor); });
}

}  // namespace

DType RemoteTensor::dtype() const {
  return view_->stored().version().whole.dtype();
}

Dims RemoteTensor::shape() const {
  return view_->steps().Apply(view_->stored().version().whole).shape();
}

uint64_t RemoteTensor::generation() const {
  return view_->stored().version().generation;
}

const std::string& RemoteTensor::name() const { return view_->stored().name(); }

bool RemoteTensor::preloaded() const { return view_->stored().preloaded(); }

RemoteTensor RemoteTensor::Transposed() const {
  return view_->Then({ViewSteps::Kind::kTranspose});
}

RemoteTensor RemoteTensor::Permuted(const Dims& axes) const {
  return view_->Then({ViewSteps::Kind::kPermute, axes});
}

RemoteTensor RemoteTensor::Reshaped(const Dims& shape) const {
  return view_->Then({ViewSteps::Kind::kReshape, shape});
}

RemoteTensor RemoteTensor::Slice(int axis, Bound begin, Bound end,
                                 int64_t step) const {
  return view_->Then(ViewSteps::Slice(axis, begin, end, step));
}

absl::StatusOr<RemoteTensor> RemoteTensor::Snapshot(
    absl::Duration timeout) const {
  Stored& stored = view_->stored();
  if (!stored.follows() || stored.preloaded()) return *this;
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Stored> held,
                         Stored::Find(stored.session(), stored.name(),
                                      /*hold=*/true, After(timeout)));
  stored.set_version(held->version());
  return view_->Over(std::move(held));
}

absl::StatusOr<Array> RemoteTensor::Read(absl::Duration timeout) const {
  return Fetch(*this, nullptr, timeout);
}

absl::Status RemoteTensor::ReadInto(const MutableView& out,
                                    absl::Duration timeout) const {
  return Fetch(*this, &out, timeout).status();
}

absl::Status RemoteTensor::Delete(absl::Duration timeout) const {
  const Stored& stored = view_->stored();
  return stored.session().Call(
      After(timeout),
      [&](Request& request) {
        stored.Identify(
            *request.message().mutable_delete_tensor()->mutable_tensor());
        return absl::OkStatus();
      },
      [](Session&, Request&) { return absl::OkStatus(); });
}

}  // namespace remul
