#include "remul/chain.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/chain_ops.h"
#include "client/cpp/ops.h"
#include "client/cpp/products.h"
#include "client/cpp/view_steps.h"
#include "common/status_macros.h"

namespace remul {
namespace internal {

absl::Status ChainOps::Encode(Request& request) const {
  request.set_chain(this);
  for (size_t i = 0; i < ops_.size(); ++i) {
    if (const absl::Status status = ops_[i](request); !status.ok())
      return Within(absl::StrCat("ops[", i, "]"), status);
  }
  for (const ChainValue& value : fetched_) {
    REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                           request.Resolve("Fetch", value));
    request.outputs()[source.output].fetch = true;
  }
  return absl::OkStatus();
}

absl::StatusOr<ChainResult> ChainOps::Decode(Session& session,
                                             Request& request) const {
  ChainResult result{std::vector<OutputResult>(outputs_.size()),
                     ReportOf(request)};
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i] < 0) continue;
    REMUL_RETURN_IF_ERROR(
        TakeOutput(session, request, outputs_[i], result.outputs[i]));
  }
  return result;
}

int ChainOps::OutputOf(const ChainValue& value, const Request& request) {
  const ChainOps* chain = request.chain();
  return chain != nullptr && chain->serial_ == value.chain_
             ? chain->outputs_[value.index_]
             : -1;
}

Geometry ChainOps::Apply(const ChainValue& value, Geometry whole) {
  if (value.steps_ == nullptr) return whole;
  return value.steps_->Apply(std::move(whole));
}

}  // namespace internal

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
  ops_->needs_.AddAll(a, b, options);
  ops_->ops_.emplace_back([a = std::move(a), b = std::move(b),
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
  ops_->needs_.AddAll(a, b, grad, options);
  Gradients gradients{Next(options.da.wanted), Next(options.db.wanted)};
  ops_->ops_.emplace_back([a = std::move(a), b = std::move(b),
                           grad = std::move(grad),
                           options = std::move(options)](Request& request) {
    REMUL_RETURN_IF_ERROR(CheckNoCallOptions(options, "Run"));
    return AddBackward(a, b, grad, options, request);
  });
  return gradients;
}

Chain::Largest Chain::TopK(Operand source, int k, TopKOptions options) {
  ops_->needs_.AddAll(source, options);
  ops_->ops_.emplace_back([source = std::move(source), k,
                           options = std::move(options)](Request& request) {
    REMUL_RETURN_IF_ERROR(CheckNoCallOptions(options, "Run"));
    return AddTopK(source, k, options, request);
  });
  return {Next(), Next()};
}

ChainValue Chain::Copy(Operand source, OutputOptions options) {
  ops_->needs_.AddAll(source, options);
  ops_->ops_.emplace_back([source = std::move(source),
                           options = std::move(options)](Request& request) {
    return AddCopy("source", source, {"out", options}, request);
  });
  return Next();
}

void Chain::Fetch(const ChainValue& value) { ops_->fetched_.push_back(value); }

ChainValue Chain::Next(bool wanted) {
  ops_->outputs_.push_back(wanted ? ops_->wanted_++ : -1);
  return {ops_->serial_, static_cast<int>(ops_->outputs_.size()) - 1, nullptr};
}

}  // namespace remul
