// The contract of GemmBackward.

#include <cmath>

#include "absl/strings/str_format.h"
#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

constexpr DType kTypes[] = {DType::kF32,  DType::kF64, DType::kF16,
                            DType::kBF16, DType::kC64, DType::kC128};

Values Adjoint(const Values& values) {
  return Apply(Transpose::kConjugate, values);
}

// One operand's gradient, with random options, and what it must come to.
class RandomGradient {
 public:
  // `operand` is the operand's shape as it is given, before `op`.
  RandomGradient(ContractTest& test, DType type, const Dims& operand,
                 Transpose op)
      : type_(type),
        op_(op),
        output_(SizeOf(type) == 2 && test.Draw(2) == 0 ? DType::kF32 : type) {
    const OutputOptions destination = test.AnyOutput(operand, output_);
    options = {
        .out = destination.out, .out_dtype = output_, .keep = destination.keep};
    if (test.Draw(2) == 0) return;
    const bool in_place = options.out && test.Draw(2) == 0;
    c_ = RandomValues(
        output_,
        in_place || test.Draw(3) != 0 ? operand : Dims{1, operand.back()},
        test.random());
    if (in_place)
      server::WriteValues(c_, output_, options.out->strides(),
                          options.out->data());
    options.c = in_place ? *options.out : test.AnyInput(c_, output_);
    if (test.Draw(2) == 0)
      options.beta = std::complex(1.5, IsComplex(type) ? -0.25 : 0);
  }

  // After `op`, the gradient is conj(alpha) * x @ y, summed into `shape`.
  ::testing::AssertionResult Check(const OutputResult& result,
                                   const Dims& shape, const Values& x,
                                   const Values& y,
                                   const BackwardOptions& call) const {
    if (!options.wanted)
      return ::testing::AssertionResult(!result.kept &&
                                        result.array.elements() == 0);
    const Values got = ContractTest::Read(result, options.out);
    if (got.shape.size() < 2)
      return ::testing::AssertionFailure() << "it is no matrix";
    const auto [left, right] = server::SummedInto(shape, x, y);
    const Values c = options.c ? Apply(op_, c_) : Values();
    const std::complex<double> beta = options.beta.value_or(options.c ? 1 : 0);
    return Matches(
               Apply(op_, got),
               {.a = left,
                .b = right,
                .input = type_,
                .output = output_,
                .alpha = std::conj(call.alpha),
                .beta = op_ == Transpose::kConjugate ? std::conj(beta) : beta,
                .c = &c,
                .tf32 = call.precision == Precision::kTf32})
           << "; to " << DTypeName(output_) << ", beta " << beta;
  }

  GradientOptions options;

 private:
  DType type_;
  Transpose op_;
  DType output_;
  Values c_;
};

// What is not given is drawn at random.
void CheckBackward(ContractTest& test, DType type, const Shapes& shapes,
                   Transpose op_a, Transpose op_b) {
  if (::testing::Test::HasFailure()) return;
  SCOPED_TRACE(absl::StrFormat("%s%s @ %s, after ops %d and %d",
                               DTypeName(type), DimsToString(shapes.a),
                               DimsToString(shapes.b), op_a, op_b));
  const Values a = RandomValues(type, shapes.a, test.random());
  const Values b = RandomValues(type, shapes.b, test.random());
  const Values grad = RandomValues(
      type, server::ProductShape(shapes.a, shapes.b), test.random());
  const Values given_a = Apply(op_a, a);
  const Values given_b = Apply(op_b, b);
  RandomGradient da(test, type, given_a.shape, op_a);
  RandomGradient db(test, type, given_b.shape, op_b);
  if (test.Draw(4) == 0)
    (test.Draw(2) == 0 ? da : db).options = {.wanted = false};
  BackwardOptions options{
      .op_a = op_a, .op_b = op_b, .da = da.options, .db = db.options};
  if (test.Draw(2) == 0) options.alpha = {-0.75, IsComplex(type) ? 0.5 : 0};
  if ((type == DType::kF32 || type == DType::kC64) && test.Draw(4) == 0)
    options.precision = Precision::kTf32;
  options.deterministic = test.Draw(4) == 0;
  const Operand operands[] = {test.AnyInput(given_a, type),
                              test.AnyInput(given_b, type),
                              test.AnyInput(grad, type)};
  REMUL_ASSERT_OK_AND_ASSIGN(
      const BackwardResult result,
      test.client().MatmulBackward(operands[0], operands[1], operands[2],
                                   options));
  EXPECT_TRUE(da.Check(result.da, a.shape, grad, Adjoint(b), options));
  EXPECT_TRUE(db.Check(result.db, b.shape, Adjoint(a), grad, options));
  test.ReleaseArrays();
}

TEST_P(ContractTest, BackwardWithEveryTranspose) {
  for (const DType type : kTypes) {
    for (const Shapes& shapes : {Mnk(33, 17, 35), Shapes{{3, 5, 7}, {7, 9}}}) {
      for (int ops = 0; ops < 3 * 3; ++ops) {
        CheckBackward(*this, type, shapes, static_cast<Transpose>(ops / 3),
                      static_cast<Transpose>(ops % 3));
      }
    }
  }
}

TEST_P(ContractTest, BackwardSumsOverBroadcastAxes) {
  const Shapes all_shapes[] = {
      Mnk(1, 1, 1),
      Mnk(0, 4, 5),
      Mnk(3, 0, 5),
      Mnk(3, 4, 0),
      Mnk(64, 80, 96),
      Mnk(127, 61, 67),
      {{0, 3, 5}, {5, 4}},
      {{1, 3, 5}, {0, 5, 4}},
      {{2, 0, 5}, {5, 4}},
      {{4, 9, 7}, {4, 7, 11}},
      {{9, 7}, {4, 7, 11}},
      {{3, 16, 64}, {1, 64, 72}},
      {{2, 3, 5, 6}, {6, 7}},
      {{5, 6}, {2, 3, 6, 7}},
      {{2, 1, 5, 6}, {3, 6, 7}},
      {{2, 3, 4, 2, 3}, {3, 1, 3, 5}},
      {{2, 1, 4, 2, 3}, {1, 3, 1, 3, 5}},
      {{3, 65, 67}, {67, 66}},
      {{65, 67}, {3, 67, 66}},
  };
  for (const DType type : kTypes) {
    for (const Shapes& shapes : all_shapes) {
      const auto op_a = static_cast<Transpose>(Draw(3));
      CheckBackward(*this, type, shapes, op_a, static_cast<Transpose>(Draw(3)));
    }
  }
}

// Re(sum(conj(x) * y)).
double Dot(const Values& x, const Values& y) {
  double sum = 0;
  for (size_t i = 0; i < x.data.size(); ++i)
    sum += x.data[i] * y.data.at(i) +
           (x.imag.empty() ? 0 : x.imag[i] * y.imag.at(i));
  return sum;
}

Values Moved(Values from, const Values& direction, double step) {
  for (size_t i = 0; i < from.data.size(); ++i)
    from.data[i] += step * direction.data[i];
  for (size_t i = 0; i < from.imag.size(); ++i)
    from.imag[i] += step * direction.imag[i];
  return from;
}

// The loss Dot(grad, D) is linear in each operand, so a central difference is
// its slope but for rounding, however long the step.
TEST_P(ContractTest, BackwardMatchesFiniteDifferences) {
  for (const DType type : {DType::kF64, DType::kC128}) {
    for (int ops = 0; ops < 3 * 3; ++ops) {
      const auto op_a = static_cast<Transpose>(ops / 3);
      const auto op_b = static_cast<Transpose>(ops % 3);
      const std::complex<double> alpha(1.25, IsComplex(type) ? -0.5 : 0);
      const Values a = Apply(op_a, RandomValues(type, {2, 3, 4}, random()));
      const Values b = Apply(op_b, RandomValues(type, {4, 5}, random()));
      const Values grad = RandomValues(type, {2, 3, 5}, random());
      const Operand c = Input(RandomValues(type, grad.shape, random()), type);
      const auto loss = [&](const Values& x, const Values& y) {
        return Dot(grad, Multiply(Input(x, type), Input(y, type),
                                  {.op_a = op_a,
                                   .op_b = op_b,
                                   .alpha = alpha,
                                   .beta = 3,
                                   .c = c}));
      };
      REMUL_ASSERT_OK_AND_ASSIGN(
          const BackwardResult result,
          client().MatmulBackward(
              Input(a, type), Input(b, type), Input(grad, type),
              {.op_a = op_a, .op_b = op_b, .alpha = alpha}));
      ASSERT_EQ(result.da.array.shape(), a.shape);
      ASSERT_EQ(result.db.array.shape(), b.shape);
      const Values u = RandomValues(type, a.shape, random());
      const Values v = RandomValues(type, b.shape, random());
      EXPECT_NEAR(Dot(Read(result.da), u),
                  loss(Moved(a, u, 0.5), b) - loss(Moved(a, u, -0.5), b), 1e-12)
          << DTypeName(type) << ", ops " << ops;
      EXPECT_NEAR(Dot(Read(result.db), v),
                  loss(a, Moved(b, v, 0.5)) - loss(a, Moved(b, v, -0.5)), 1e-12)
          << DTypeName(type) << ", ops " << ops;
    }
  }
}

TEST_P(ContractTest, BackwardSumsABatchOfHalvesInF32) {
  // Summed in f16, the first half of the batch would overflow.
  Values grad = Filled({128, 2, 2}, 1000);
  for (size_t i = 256; i < grad.data.size(); ++i) grad.data[i] = -999;
  const Operand matrix = Input(Filled({2, 2}, 1), DType::kF16);
  const Operand batch = Input(Filled({128, 2, 2}, 1), DType::kF16);
  for (const bool broadcast_a : {false, true}) {
    REMUL_ASSERT_OK_AND_ASSIGN(
        const BackwardResult result,
        client().MatmulBackward(broadcast_a ? matrix : batch,
                                broadcast_a ? batch : matrix,
                                Input(grad, DType::kF16)));
    EXPECT_TRUE(SameValues(Read(broadcast_a ? result.da : result.db),
                           Filled({2, 2}, 128)));
  }
}

TEST_P(ContractTest, BackwardWithAZeroFactorHidesItsOperands) {
  const Operand nans = Input(Filled({3, 4, 4}, std::nan("")), DType::kF32);
  const Operand matrix = Input(Filled({4, 4}, std::nan("")), DType::kF32);
  REMUL_ASSERT_OK_AND_ASSIGN(
      const BackwardResult result,
      client().MatmulBackward(
          nans, matrix, nans,
          {.alpha = 0,
           .da = {.beta = 0, .c = nans},
           .db = {.beta = 2, .c = Input(Filled({}, 3), DType::kF32)}}));
  EXPECT_TRUE(SameValues(Read(result.da), Filled({3, 4, 4}, 0)));
  EXPECT_TRUE(SameValues(Read(result.db), Filled({4, 4}, 6)));
}

TEST_P(ContractTest, ForwardSavesItsOperandsAndGradientsAccumulateOnTheServer) {
  constexpr DType kType = DType::kBF16;
  const Values weights = RandomIntegers({69, 67}, -3, 3, random());
  const Values b = server::Transposed(weights);
  Values sum = Filled(weights.shape, 0);
  std::optional<Operand> kept_sum;
  for (const bool shared : {false, true, false}) {
    const Values x = RandomIntegers({65, 67}, -3, 3, random());
    const Values grad = RandomIntegers({65, 69}, -3, 3, random());
    const MutableView views[] = {
        Place(x, kType, Order::kWideColumns, shared).view,
        Place(weights, kType, Order::kRows, shared).view};
    REMUL_ASSERT_OK_AND_ASSIGN(
        const MatmulResult forward,
        client().Matmul(views[0], views[1],
                        {.op_b = Transpose::kTranspose, .save = true}));
    EXPECT_TRUE(SameValues(Read(forward), Evaluate({x, b, kType, kType})));
    ASSERT_TRUE(forward.saved_a && forward.saved_b);
    for (const MutableView& view : views)
      server::WriteValues(Filled(view.shape(), std::nan("")), kType,
                          view.strides(), view.data());

    REMUL_ASSERT_OK_AND_ASSIGN(
        const BackwardResult backward,
        client().MatmulBackward(
            *forward.saved_a, *forward.saved_b, Input(grad, kType),
            {.op_b = Transpose::kTranspose,
             .db = {.c = kept_sum, .out_dtype = DType::kF32, .keep = true}}));
    EXPECT_TRUE(
        SameValues(Read(backward.da), Evaluate({grad, weights, kType, kType})));
    sum =
        Evaluate({server::Transposed(grad), x, kType, DType::kF32, 1, 1, &sum});
    EXPECT_TRUE(SameValues(Read(backward.db), sum));
    kept_sum = *backward.db.kept;
  }
}

}  // namespace
}  // namespace remul
