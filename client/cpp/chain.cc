#include "remul/chain.h"

#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/results.h"

namespace remul {

struct internal::ChainOps {
  const int64_t serial = NextSerial();
  // Each adds its op to a request.
  std::vector<std::function<absl::Status(Request&)>> ops;

  // By value: its index among the request's outputs, or -1 if it is not wanted.
  std::vector<int> outputs;
  int wanted = 0;
  std::vector<ChainValue> fetched;
};

using internal::CheckNoCallOptions;
using internal::Request;
using internal::ViewSteps;

namespace {

std::shared_ptr<const ViewSteps> Then(const ViewSteps* steps,
                                      ViewSteps::Step step) {
  return std::make_shared<ViewSteps>(
      (steps != nullptr ? *steps : ViewSteps()).Then(std::move(step)));
}

}  // namespace

ChainValue ChainValue::Transposed() const {
  return {chain_, index_, Then(steps_.get(), {ViewSteps::Kind::kTranspose})};
}

ChainValue ChainValue::Permuted(const Dims& axes) const {
  return {chain_, index_,
          Then(steps_.get(), {ViewSteps::Kind::kPermute, axes})};
}

ChainValue ChainValue::Reshaped(const Dims& shape) const {
  return {chain_, index_,
          Then(steps_.get(), {ViewSteps::Kind::kReshape, shape})};
}

ChainValue ChainValue::Slice(int axis, Bound begin, Bound end,
                             int64_t step) const {
  return {chain_, index_,
          Then(steps_.get(), ViewSteps::Slice(axis, begin, end, step))};
}

Chain::Chain() : ops_(std::make_unique<internal::ChainOps>()) {}
Chain::Chain(Chain&& other) noexcept = default;
Chain& Chain::operator=(Chain&& other) noexcept = default;
Chain::~Chain() = default;

ChainValue Chain::Matmul(Operand a, Operand b, MatmulOptions options) {
  ops_->ops.emplace_back([a = std::move(a), b = std::move(b),
                          options = std::move(options)](Request& request) {
    REMUL_RETURN_IF_ERROR(CheckNoCallOptions(options, "Run"));
    if (options.top_k || options.save) {
      return absl::InvalidArgumentError(
          "a chain takes no top_k or save; use its TopK or Copy");
    }
    return AddMatmul(a, b, options, request);
  });
  return Next();
}

Chain::Gradients Chain::MatmulBackward(Operand a, Operand b, Operand grad,
                                       BackwardOptions options) {
  Gradients gradients{Next(options.da.wanted), Next(options.db.wanted)};
  ops_->ops.emplace_back([a = std::move(a), b = std::move(b),
                          grad = std::move(grad),
                          options = std::move(options)](Request& request) {
    REMUL_RETURN_IF_ERROR(CheckNoCallOptions(options, "Run"));
    return AddBackward(a, b, grad, options, request);
  });
  return gradients;
}

Chain::Largest Chain::TopK(Operand source, int k, TopKOptions options) {
  ops_->ops.emplace_back([source = std::move(source), k,
                          options = std::move(options)](Request& request) {
    REMUL_RETURN_IF_ERROR(CheckNoCallOptions(options, "Run"));
    return AddTopK(source, k, options, request);
  });
  return {Next(), Next()};
}

ChainValue Chain::Copy(Operand source, OutputOptions options) {
  ops_->ops.emplace_back([source = std::move(source),
                          options = std::move(options)](Request& request) {
    return AddCopy("source", source, {"out", options}, request);
  });
  return Next();
}

void Chain::Fetch(const ChainValue& value) { ops_->fetched.push_back(value); }

ChainValue Chain::Next(bool wanted) {
  ops_->outputs.push_back(wanted ? ops_->wanted++ : -1);
  return {ops_->serial, static_cast<int>(ops_->outputs.size()) - 1, nullptr};
}

absl::StatusOr<ChainResult> Client::Run(const Chain& chain,
                                        const CallOptions& options) const {
  const internal::ChainOps& all = *chain.ops_;
  if (all.ops.empty()) return ChainResult();
  const auto encode = [&](Request& request) -> absl::Status {
    SetDevice(options.device, request);
    request.set_chain(all.serial, all.outputs);
    for (size_t i = 0; i < all.ops.size(); ++i) {
      if (const absl::Status status = all.ops[i](request); !status.ok())
        return internal::Within(absl::StrCat("ops[", i, "]"), status);
    }
    for (const ChainValue& value : all.fetched) {
      REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                             request.Resolve("Fetch", value));
      request.outputs()[source.output].fetch = true;
    }
    return absl::OkStatus();
  };
  const auto decode = [&](internal::Results results) {
    ChainResult result{.report = ReportOf(results.request)};
    for (const int output : all.outputs)
      result.outputs.push_back(output < 0 ? OutputResult() : results.Take());
    return result;
  };
  return internal::RunCall<ChainResult>(
      *cluster_, internal::After(options.timeout), encode, decode);
}

}  // namespace remul
