// RemoteProgram, and the methods of Client that store, find and run one.

#include "remul/remote_program.h"

#include <utility>

#include "client/cpp/cluster/names.h"
#include "client/cpp/graph.h"
#include "client/cpp/request/programs.h"
#include "client/cpp/results.h"

namespace remul {
namespace {

using internal::After;
using internal::NameKind;
using internal::ProgramRef;
using internal::Request;

// As MatmulCall, it borrows its arguments or owns them.
template <typename Base, typename Reference, typename Inputs, typename Options>
class ProgramCall : public Base {
 public:
  ProgramCall(Reference&& program, Inputs&& inputs, Options&& options)
      : Base(After(options.timeout)),
        program_(std::forward<Reference>(program)),
        inputs_(std::forward<Inputs>(inputs)),
        options_(std::forward<Options>(options)) {}

  ProgramResult result;

 private:
  void Sign(Request& request) const override {
    SignRunProgram(*program_, inputs_, options_, request);
  }
  absl::Status Encode(Request& request) const override {
    SetDevice(options_.device, request);
    return AddRunProgram(*program_, inputs_, options_, request);
  }
  void Decode(internal::Session& session, Request& request) override {
    result = {std::vector<OutputResult>(request.outputs().size()),
              request.program_info(), ReportOf(request)};
    internal::Results results{session, request};
    for (OutputResult& output : result.outputs) results.Take(output);
  }

  Reference program_;
  Inputs inputs_;
  Options options_;
};

template <typename Receiver>
using SubmittedProgram = internal::Delivered<
    ProgramCall<internal::SubmittedCall, std::shared_ptr<ProgramRef>,
                ProgramInputs, ProgramOptions>,
    Receiver>;

}  // namespace

size_t ProgramResult::IndexOf(std::string_view name) const {
  return info != nullptr ? internal::IndexOf(info->outputs, name) : 0;
}

const std::string& RemoteProgram::name() const { return program_->name(); }

uint64_t RemoteProgram::generation() const { return program_->generation(); }

ProgramInfo RemoteProgram::info() const { return *program_->info(); }

absl::Status RemoteProgram::Delete(absl::Duration timeout) const {
  return internal::Delete(*program_, 0, After(timeout));
}

absl::StatusOr<RemoteProgram> Client::PutProgram(
    const Program& program, const std::string& name,
    const PutProgramOptions& options) const {
  const internal::Deadline deadline = After(options.timeout);
  const internal::Graph& graph = *program.graph_;
  REMUL_RETURN_IF_ERROR(graph.status);
  v1::Store store;
  REMUL_RETURN_IF_ERROR(internal::SetStore(
      name, options.ttl, options.if_generation, options.durable, store));
  const auto decode = [](internal::Results results)
      -> absl::StatusOr<std::shared_ptr<ProgramRef>> {
    const auto& answers = results.request.response().execute().results();
    if (answers.empty())
      return absl::InternalError("the server described no program");
    return ReferTo(results.session.shared_from_this(), answers[0].program());
  };
  std::shared_ptr<ProgramRef> stored;
  const auto put = [&](const internal::StoredRef* old) -> absl::Status {
    const auto encode = [&](Request& request) {
      if (old != nullptr) request.placement().stored.push_back(old);
      SetDevice(options.device, request);
      return AddPutProgram(graph.message, graph.constants, store,
                           options.fingerprint, request);
    };
    REMUL_ASSIGN_OR_RETURN(stored,
                           internal::RunCall<std::shared_ptr<ProgramRef>>(
                               *cluster_, deadline, encode, decode));
    return absl::OkStatus();
  };
  REMUL_RETURN_IF_ERROR(
      ReplaceName(*cluster_, NameKind::kProgram, name, deadline, put));
  return RemoteProgram(std::move(stored));
}

absl::StatusOr<RemoteProgram> Client::GetProgram(const std::string& name,
                                                 absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(
      const auto found,
      FindName(*cluster_, NameKind::kProgram, name, After(timeout)));
  return RemoteProgram(std::static_pointer_cast<ProgramRef>(found));
}

absl::StatusOr<std::vector<RemoteProgram>> Client::ListPrograms(
    const std::string& prefix, absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(
      const auto found,
      ListNames(*cluster_, NameKind::kProgram, prefix, After(timeout)));
  std::vector<RemoteProgram> programs;
  programs.reserve(found.size());
  for (const auto& stored : found)
    programs.emplace_back(std::static_pointer_cast<ProgramRef>(stored));
  return programs;
}

absl::StatusOr<ProgramResult> Client::Run(const RemoteProgram& program,
                                          const ProgramInputs& inputs,
                                          const ProgramOptions& options) const {
  ProgramCall<internal::PendingCall, ProgramRef*, const ProgramInputs&,
              const ProgramOptions&>
      call(program.program_.get(), inputs, options);
  REMUL_RETURN_IF_ERROR(cluster_->Run(call));
  return std::move(call.result);
}

std::future<absl::StatusOr<ProgramResult>> Client::Submit(
    RemoteProgram program, ProgramInputs inputs, ProgramOptions options) const {
  std::promise<absl::StatusOr<ProgramResult>> promise;
  auto future = promise.get_future();
  cluster_->submitted().Submit<SubmittedProgram<decltype(promise)>>(
      std::move(promise), std::move(program.program_), std::move(inputs),
      std::move(options));
  return future;
}

void Client::Submit(RemoteProgram program, ProgramInputs inputs,
                    ProgramOptions options, ProgramCallback done) const {
  cluster_->submitted().Submit<SubmittedProgram<ProgramCallback>>(
      std::move(done), std::move(program.program_), std::move(inputs),
      std::move(options));
}

}  // namespace remul
