// The methods of Client that multiply or select.

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/results.h"

namespace remul {
namespace {

using internal::After;
using internal::Request;
using internal::Results;
using internal::RunCall;

// Takes the outputs that AddMatmul added. Leaves the report alone.
void TakeProduct(const Operand& a, const Operand& b,
                 const MatmulOptions& options, Results& results,
                 MatmulResult& result) {
  if (options.save) {
    result.saved_a = a.remote() ? *a.remote() : *results.Take().kept;
    result.saved_b = b.remote() ? *b.remote() : *results.Take().kept;
  }
  results.Take(result);
  if (!options.top_k) return;
  // The values take D's place, but the algorithm stays the product's.
  std::string algorithm = std::move(result.algorithm);
  results.Take(result);
  result.algorithm = std::move(algorithm);
  result.indices = results.Take().array;
}

// One product. A blocking call borrows its arguments, and a submitted one owns
// them.
template <typename Base, typename Factor, typename Options>
class MatmulCall : public Base {
 public:
  MatmulCall(Factor&& a, Factor&& b, Options&& options)
      : Base(After(options.timeout)),
        a_(std::forward<Factor>(a)),
        b_(std::forward<Factor>(b)),
        options_(std::forward<Options>(options)) {}

  MatmulResult result;

 private:
  void Sign(Request& request) const override {
    SignMatmul(a_, b_, options_, request);
  }
  absl::Status Encode(Request& request) const override {
    SetDevice(options_.device, request);
    return AddMatmul(a_, b_, options_, request);
  }
  void Decode(internal::Session& session, Request& request) override {
    Results results{session, request};
    result.report = ReportOf(request);
    TakeProduct(a_, b_, options_, results, result);
  }

  Factor a_;
  Factor b_;
  Options options_;
};

template <typename Receiver>
using SubmittedMatmul = internal::Delivered<
    MatmulCall<internal::SubmittedCall, Operand, MatmulOptions>, Receiver>;

}  // namespace

absl::StatusOr<MatmulResult> Client::Matmul(
    const Operand& a, const Operand& b, const MatmulOptions& options) const {
  MatmulCall<internal::PendingCall, const Operand&, const MatmulOptions&> call(
      a, b, options);
  REMUL_RETURN_IF_ERROR(cluster_->Run(call));
  return std::move(call.result);
}

std::future<absl::StatusOr<MatmulResult>> Client::Submit(
    Operand a, Operand b, MatmulOptions options) const {
  std::promise<absl::StatusOr<MatmulResult>> promise;
  auto future = promise.get_future();
  cluster_->submitted().Submit<SubmittedMatmul<decltype(promise)>>(
      std::move(promise), std::move(a), std::move(b), std::move(options));
  return future;
}

void Client::Submit(Operand a, Operand b, MatmulOptions options,
                    Callback done) const {
  cluster_->submitted().Submit<SubmittedMatmul<Callback>>(
      std::move(done), std::move(a), std::move(b), std::move(options));
}

absl::StatusOr<std::vector<MatmulResult>> Client::MatmulMany(
    std::span<const Product> products, const CallOptions& options) const {
  if (products.empty()) return std::vector<MatmulResult>();

  const auto encode = [&](Request& request) {
    SetDevice(options.device, request);
    for (size_t i = 0; i < products.size(); ++i) {
      const auto& [a, b, own] = products[i];
      absl::Status status = internal::CheckNoCallOptions(own, "MatmulMany");
      if (status.ok()) status = AddMatmul(a, b, own, request);
      if (!status.ok())
        return internal::Within(absl::StrCat("products[", i, "]"), status);
    }
    return absl::OkStatus();
  };
  const auto decode = [&](Results results) {
    const CallReport report = ReportOf(results.request);
    std::vector<MatmulResult> all(products.size());
    for (size_t i = 0; i < products.size(); ++i) {
      const auto& [a, b, own] = products[i];
      TakeProduct(a, b, own, results, all[i]);
      all[i].report = report;
    }
    return all;
  };
  return RunCall<std::vector<MatmulResult>>(*cluster_, After(options.timeout),
                                            encode, decode);
}

absl::StatusOr<BackwardResult> Client::MatmulBackward(
    const Operand& a, const Operand& b, const Operand& grad,
    const BackwardOptions& options) const {
  const auto encode = [&](Request& request) {
    SetDevice(options.device, request);
    return AddBackward(a, b, grad, options, request);
  };
  const auto decode = [&](Results results) {
    BackwardResult result{.report = ReportOf(results.request)};
    if (options.da.wanted) results.Take(result.da);
    if (options.db.wanted) results.Take(result.db);
    return result;
  };
  return RunCall<BackwardResult>(*cluster_, After(options.timeout), encode,
                                 decode);
}

absl::StatusOr<TopKResult> Client::TopK(const Operand& source, int k,
                                        const TopKOptions& options) const {
  const auto encode = [&](Request& request) {
    SetDevice(options.device, request);
    return AddTopK(source, k, options, request);
  };
  const auto decode = [](Results results) {
    return TopKResult{results.Take(), results.Take(),
                      ReportOf(results.request)};
  };
  return RunCall<TopKResult>(*cluster_, After(options.timeout), encode, decode);
}

}  // namespace remul
