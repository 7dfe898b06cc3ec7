// That each option and op reaches the server, and each output comes back. The
// arithmetic itself is the contract suite's.

#include <algorithm>
#include <complex>
#include <numeric>

#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using Complex = std::complex<float>;
using Indices = std::vector<int64_t>;

using OpsTest = LaneTest;
REMUL_ON_BOTH_LANES(OpsTest);

auto Refused(const char* text) {
  return FailsWith(Code::kInvalidArgument, text);
}

// The values and indices that TopK should give for rows of `n`.
std::pair<Floats, Indices> Largest(const Floats& rows, int n, int k) {
  std::pair<Floats, Indices> largest;
  for (size_t row = 0; row < rows.size(); row += n) {
    Indices order(n);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
      return std::pair(-rows[row + i], i) < std::pair(-rows[row + j], j);
    });
    for (int i = 0; i < k; ++i) {
      largest.first.push_back(rows[row + order[i]]);
      largest.second.push_back(order[i]);
    }
  }
  return largest;
}

TEST_P(OpsTest, EveryTypeTravelsBitForBit) {
  const Array bits = Numbers({24}, 1);
  for (const DType dtype : kAllDTypes) {
    SCOPED_TRACE(DTypeName(dtype));
    const Dims shape = {2, bits.bytes() / SizeOf(dtype) / 2};
    REMUL_ASSERT_OK_AND_ASSIGN(
        const RemoteTensor turned,
        client->Put(View(bits.data(), dtype, shape).Transposed()));
    REMUL_ASSERT_OK_AND_ASSIGN(const Array back, turned.Transposed().Read());
    EXPECT_EQ(back.dtype(), dtype);
    EXPECT_EQ(Elements<uint8_t>(back), Elements<uint8_t>(bits));
  }
}

TEST_P(OpsTest, ComplexFactorsAndConjugates) {
  const Complex a[] = {{1, 2}, {3, -1}};
  const Complex b[] = {{0, 1}, {2, 2}};
  const Complex c = {5, 7};
  const auto product = [&](const Dims& a_shape, const Dims& b_shape,
                           const MatmulOptions& options) {
    return *client->Matmul(View(a, a_shape), View(b, b_shape), options)
                .value()
                .array.data<Complex>();
  };
  const Complex plain = a[0] * b[0] + a[1] * b[1];
  const Complex inner = conj(a[0]) * b[0] + conj(a[1]) * b[1];
  EXPECT_EQ(product({2, 1}, {2, 1}, {.op_a = Transpose::kTranspose}), plain);
  EXPECT_EQ(product({2, 1}, {2, 1}, {.op_a = Transpose::kConjugate}), inner);
  EXPECT_EQ(product({2}, {2}, {.op_a = Transpose::kConjugate}), inner);
  EXPECT_EQ(product({2}, {2}, {.op_b = Transpose::kConjugate}), conj(inner));
  EXPECT_EQ(product({2}, {2},
                    {.alpha = {1, 2},
                     .beta = std::complex<double>(0, 3),
                     .c = View(&c, {})}),
            Complex(1, 2) * plain + Complex(0, 3) * c);
}

TEST_P(OpsTest, NarrowTypesScalesAndEpilogues) {
  const int8_t numbers[] = {100, -100, 3, 5};
  const View a(numbers, {2, 1});
  const View b(numbers + 2, {1, 2});
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult exact, client->Matmul(a, b));
  EXPECT_EQ(exact.array.dtype(), DType::kI32);
  EXPECT_EQ(Elements<int32_t>(exact.array),
            (std::vector<int32_t>{300, 500, -300, -500}));

  const float factors[] = {2, 0.5, 4, 1, 700, 7};
  EXPECT_EQ(Values(client->Matmul(a, b,
                                  {.bias = View(factors + 4, {2}),
                                   .activation = Activation::kRelu,
                                   .scale_a = View(factors, {2}),
                                   .scale_b = View(factors + 2, {2}),
                                   .out_dtype = DType::kF32})),
            (Floats{3100, 1007, 100, 0}));

  const uint8_t bits = 0x44;  // 3 in e4m3, and 4 in e5m2.
  EXPECT_EQ(Values(client->Matmul(View(&bits, DType::kF8E4M3, {1, 1}),
                                  View(&bits, DType::kF8E5M2, {1, 1}),
                                  {.scale_a = View(factors, {})})),
            Floats{24});

  const View one(factors + 3, {1, 1});
  for (const auto& [activation, expected] :
       {std::pair{Activation::kGelu, 0.841192F},
        {Activation::kSilu, 0.731059F}}) {
    EXPECT_THAT(Values(client->Matmul(one, one, {.activation = activation})),
                testing::ElementsAre(testing::FloatNear(expected, 1e-5)));
  }
  EXPECT_THAT(client->Matmul(a, b, {.precision = Precision::kTf32}),
              Refused("precision"));
  EXPECT_THAT(client->Matmul(one, one, {.bias = View(factors, {-1})}),
              Refused("bias: shape"));
}

TEST_P(OpsTest, AnAlgorithmCanBePinned) {
  const Array a = Numbers({4, 4}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult first, client->Matmul(a, a));
  ASSERT_NE(first.algorithm, "");
  const auto again = client->Matmul(a, a, {.algorithm = first.algorithm});
  ASSERT_EQ(Values(again), Values(first.array));
  EXPECT_EQ(again->algorithm, first.algorithm);
  EXPECT_EQ(Values(client->Matmul(a, a, {.deterministic = true})),
            Values(first.array));
  const auto names_it = testing::AnyOf(
      Refused("algorithm"), FailsWith(Code::kFailedPrecondition, "algorithm"));
  EXPECT_THAT(client->Matmul(a, a, {.algorithm = "none"}), names_it);

  REMUL_ASSERT_OK_AND_ASSIGN(const BackwardResult back,
                             client->MatmulBackward(a, a, a));
  ASSERT_NE(back.db.algorithm, "");
  REMUL_ASSERT_OK(
      client->MatmulBackward(a, a, a,
                             {.da = {.algorithm = back.da.algorithm},
                              .db = {.algorithm = back.db.algorithm}}));
  EXPECT_THAT(client->MatmulBackward(a, a, a, {.db = {.algorithm = "none"}}),
              names_it);
}

TEST_P(OpsTest, ForwardSavesWhatBackwardNeeds) {
  Array x = Numbers({3, 4}, 1);
  const Array w = Numbers({5, 4}, 2);
  const Array grad = Numbers({3, 5}, 3);
  const Floats da = Times(grad.view(), w.view());
  const Floats db = Times(grad.view().Transposed(), x.view());
  for (const Operand& b : {Operand(w), Operand(client->Put(w).value())}) {
    Fill(x.view(), 1);
    REMUL_ASSERT_OK_AND_ASSIGN(
        const MatmulResult d,
        client->Matmul(x, b, {.op_b = Transpose::kTranspose, .save = true}));
    EXPECT_EQ(Values(d.array), Times(x.view(), w.view().Transposed()));
    Fill(x.view(), 9);
    REMUL_ASSERT_OK_AND_ASSIGN(
        const BackwardResult back,
        client->MatmulBackward(
            *d.saved_a, *d.saved_b, grad,
            {.op_b = Transpose::kTranspose, .db = {.keep = true}}));
    EXPECT_EQ(back.da.array.shape(), x.shape());
    EXPECT_EQ(Values(back.da.array), da);
    EXPECT_EQ(Values(*back.db.kept), db);
  }
}

TEST_P(OpsTest, EachGradientHasItsOwnOptions) {
  const Array a = Numbers({2, 3, 4}, 1);
  const Array b = Numbers({4, 5}, 2);
  const Array grad = Numbers({2, 3, 5}, 3);
  const View rows = grad.view().Reshaped({6, 5});
  for (const bool shared : {false, true}) {
    Array sum = Make(shared, {4, 5}, 4);
    const Floats expected =
        Times(a.view().Reshaped({6, 4}).Transposed(), rows, 2, Values(sum));
    REMUL_ASSERT_OK_AND_ASSIGN(
        const BackwardResult back,
        client->MatmulBackward(
            a, b, grad,
            {.da = {.wanted = false},
             .db = {.beta = 2, .c = sum, .out = sum.view()}}));
    EXPECT_EQ(Values(sum), expected);
    EXPECT_EQ(back.da.array.elements() + back.db.array.elements(), 0);
  }

  const uint16_t three = 0x4040;  // In bf16.
  const View half(&three, DType::kBF16, {1, 1});
  REMUL_ASSERT_OK_AND_ASSIGN(
      const BackwardResult wide,
      client->MatmulBackward(half, half, half,
                             {.alpha = 2, .da = {.out_dtype = DType::kF32}}));
  EXPECT_EQ(Values(wide.da.array), Floats{18});
  EXPECT_EQ(wide.db.array.dtype(), DType::kBF16);

  const Array v = Numbers({4}, 5);
  const Array g = Numbers({5}, 6);
  for (const Transpose op : {Transpose::kNone, Transpose::kTranspose}) {
    REMUL_ASSERT_OK_AND_ASSIGN(
        const BackwardResult back,
        client->MatmulBackward(v, b, g, {.op_a = op, .da = {.c = v}}));
    EXPECT_EQ(back.da.array.shape(), Dims{4});
    EXPECT_EQ(Values(back.da.array),
              Times(b.view(), g.view().Expanded(1), 1, Values(v)));
    EXPECT_EQ(Values(back.db.array),
              Times(v.view().Expanded(1), g.view().Expanded(0)));
  }

  EXPECT_THAT(client->MatmulBackward(a, b, b), Refused("grad is f32[4, 5]"));
  EXPECT_THAT(client->MatmulBackward(a, b, grad, {.db = {.c = v}}),
              Refused("db: c is f32[4]"));
  EXPECT_THAT(
      client->MatmulBackward(
          a, b, grad, {.da = {.wanted = false}, .db = {.wanted = false}}),
      Refused("neither"));
}

TEST_P(OpsTest, AttentionsPermutedViewsAreOperandsAndOutputs) {
  const Dims heads_first = {0, 2, 1, 3};
  const auto head = [](const View& view, int batch, int h) {
    return view.Slice(0, batch, batch + 1)
        .Slice(1, h, h + 1)
        .Reshaped({view.shape()[2], -1});
  };
  const Array p = Numbers({2, 3, 5, 5}, 1);
  for (const bool shared : {false, true}) {
    const Array values = Make(shared, {2, 5, 3, 4}, 2);
    const View v = values.view().Permuted(heads_first);
    const RemoteTensor stored = client->Put(values.view().Reshaped({10, 12}))
                                    ->Reshaped({2, 5, 3, 4})
                                    .Permuted(heads_first);
    for (const Operand& b : {Operand(v), Operand(stored)}) {
      Array memory = Make(shared, {2, 5, 3, 4}, 3);
      const MutableView out = memory.view().Permuted(heads_first);
      REMUL_ASSERT_OK(client->Matmul(p, b, {.out = out}));
      for (int i = 0; i < 6; ++i) {
        EXPECT_EQ(Values(head(out, i / 3, i % 3)),
                  Times(head(p.view(), i / 3, i % 3), head(v, i / 3, i % 3)));
      }
    }
  }
}

TEST_P(OpsTest, TopKAlone) {
  const Array scores = Numbers({3, 40}, 1);
  const auto [values, indices] = Largest(Values(scores), 40, 5);
  REMUL_ASSERT_OK_AND_ASSIGN(const TopKResult top, client->TopK(scores, 5));
  EXPECT_EQ(top.indices.array.shape(), (Dims{3, 5}));
  EXPECT_EQ(Values(top.values.array), values);
  EXPECT_EQ(Elements<int64_t>(top.indices.array), indices);

  Array out = Make(/*shared=*/true, {5, 3}, 2);
  REMUL_ASSERT_OK_AND_ASSIGN(
      const TopKResult kept,
      client->TopK(client->Put(scores).value(), 5,
                   {.values = {.out = out.view().Transposed()},
                    .indices = {.keep = true}}));
  EXPECT_EQ(Values(out.view().Transposed()), values);
  EXPECT_EQ(Elements<int64_t>(kept.indices.kept->Read().value()), indices);

  for (const int k : {-1, 0, 41})
    EXPECT_THAT(client->TopK(scores, k), Refused("k must be from 1"));
  EXPECT_THAT(client->TopK(Numbers({}, 1), 1), Refused("f32[]"));
  const int limit = Info().limits.max_top_k;
  const Array row = Numbers({limit + 1}, 1);
  REMUL_ASSERT_OK(client->TopK(row, limit));
  EXPECT_THAT(client->TopK(row, limit + 1),
              FailsWith(Code::kResourceExhausted, "k"));
}

TEST_P(OpsTest, TopKOfAProduct) {
  const Array queries = Numbers({3, 8}, 1);
  const Array rows = Numbers({50, 8}, 2);
  const RemoteTensor index = client->Put(rows).value();
  const auto [values, indices] =
      Largest(Times(queries.view(), rows.view().Transposed()), 50, 4);
  const auto all = client->Matmul(queries, index.Transposed(), {.top_k = 4});
  ASSERT_EQ(Values(all), values);
  EXPECT_EQ(Elements<int64_t>(*all->indices), indices);
  EXPECT_NE(all->algorithm, "");

  const View query(queries.data<float>(), {8});
  const Product vectors[] = {{query, index.Transposed(), {.top_k = 4}},
                             {index, query, {.top_k = 4, .save = true}}};
  REMUL_ASSERT_OK_AND_ASSIGN(const auto results, client->MatmulMany(vectors));
  for (const MatmulResult& one : results) {
    EXPECT_EQ(one.array.shape(), Dims{4});
    EXPECT_EQ(Values(one.array), Floats(&values[0], &values[4]));
    EXPECT_EQ(Elements<int64_t>(*one.indices),
              Indices(&indices[0], &indices[4]));
  }
  EXPECT_EQ(Values(*results[1].saved_b), Values(query));
}

// The scores would take twice the device's memory, so the two ops were fused.
TEST_P(OpsTest, TheScoresOfASearchNeverExistWhole) {
  ASSERT_NO_FATAL_FAILURE(
      Start({"--device-memory", "64MiB", "--workspace", "4MiB"}));
  const Array queries = Numbers({128, 1}, 1);
  const Array rows = Numbers({1, 1 << 18}, 2);
  const auto top =
      client->Matmul(queries, client->Put(rows).value(), {.top_k = 1});
  const Floats values = Values(top);
  ASSERT_EQ(values.size(), 128);
  for (int i = 0; i < 128; ++i) {
    const float query = queries.data<float>()[i];
    EXPECT_EQ(values[i], std::max(7 * query, -8 * query));
  }
}

TEST_P(OpsTest, AChainReturnsWhatNoLaterOpReads) {
  Array x = Numbers({4, 3}, 1);
  const Array w = Numbers({3, 6}, 2);
  Array out = Make(/*shared=*/true, {6, 6}, 3);
  Chain chain;
  const ChainValue saved = chain.Copy(x, {.keep = true});
  const ChainValue h = chain.Matmul(saved, w);
  const ChainValue gram = chain.Matmul(h.Transposed(), h, {.out = out.view()});
  const ChainValue part = chain.Matmul(h.Slice(1, 0, 3), gram.Slice(0, 3, {}));
  const ChainValue turned =
      chain.Copy(h.Reshaped({4, 2, 3}).Permuted({1, 0, 2}));
  const auto [da, db] =
      chain.MatmulBackward(saved, w, h, {.da = {.wanted = false}});
  const auto [values, indices] = chain.TopK(db, 2);
  chain.Fetch(db);
  for (const uint32_t seed : {4, 5}) {
    Fill(x.view(), seed);
    REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client->Run(chain));
    const Floats hidden = Times(x.view(), w.view());
    const View view(hidden.data(), {4, 6});
    EXPECT_EQ(Values(*result[saved].kept), Values(x));
    for (const ChainValue& absent : {saved, h, gram, da})
      EXPECT_EQ(result[absent].array.elements(), 0);
    EXPECT_NE(result[h].algorithm, "");
    EXPECT_EQ(Values(out), Times(view.Transposed(), view));
    EXPECT_EQ(Values(result[part].array),
              Times(view.Slice(1, 0, 3), out.view().Slice(0, 3, {})));
    EXPECT_EQ(Values(result[turned].array),
              Values(view.Reshaped({4, 2, 3}).Permuted({1, 0, 2})));
    const Floats gradient = Times(x.view().Transposed(), view);
    EXPECT_EQ(Values(result[db].array), gradient);
    EXPECT_EQ(std::pair(Values(result[values].array),
                        Elements<int64_t>(result[indices].array)),
              Largest(gradient, 6, 2));
  }
}

TEST_P(OpsTest, AChainTakesVectorsAndLargeArrays) {
  const Array tall = Numbers({300000, 4}, 1);
  const Array v = Numbers({4}, 2);
  const Array square = Numbers({4, 4}, 3);
  Chain chain;
  const ChainValue u = chain.Matmul(square, v);
  const ChainValue copy = chain.Copy(tall);
  const ChainValue scores = chain.Matmul(copy, u);
  chain.Fetch(copy);
  REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client->Run(chain));
  const Floats first = Times(square.view(), v.view().Expanded(1));
  EXPECT_TRUE(Values(result[copy].array) == Values(tall));
  EXPECT_EQ(result[scores].array.shape(), Dims{300000});
  EXPECT_TRUE(Values(result[scores].array) ==
              Times(tall.view(), View(first.data(), {4, 1})));

  // A lone copy that is both streamed back and kept.
  Chain lone;
  const ChainValue both = lone.Copy(client->Put(tall).value(), {.keep = true});
  lone.Fetch(both);
  REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult twice, client->Run(lone));
  EXPECT_TRUE(Values(twice[both].array) == Values(tall));
  EXPECT_TRUE(Values(*twice[both].kept) == Values(tall));
}

TEST_P(OpsTest, AChainsMistakesAreNamed) {
  const Array a = Numbers({2, 2}, 1);
  const ChainValue foreign = Chain().Copy(a);
  const auto run = [&](const std::function<void(Chain&, ChainValue)>& add) {
    Chain chain;
    add(chain, chain.Copy(a));
    return client->Run(chain);
  };
  EXPECT_THAT(client->Matmul(a, foreign),
              Refused("b: this value is of a chain"));
  EXPECT_THAT(run([&](Chain& c, const auto& x) { c.Matmul(x, foreign); }),
              Refused("ops[1]: b: this value"));
  EXPECT_THAT(run([&](Chain& c, const auto&) { c.Fetch(foreign); }),
              Refused("Fetch: this value"));
  EXPECT_THAT(run([](Chain& c, const auto& x) {
                c.Copy(c.MatmulBackward(x, x, x, {.db = {.wanted = false}}).db);
              }),
              Refused("not wanted"));
  EXPECT_THAT(run([](Chain& c, const auto& x) {
                c.Copy(x.Transposed().Reshaped({4}));
              }),
              Refused("needs a copy"));
  EXPECT_THAT(
      run([](Chain& c, const auto& x) { c.Copy(x.Slice(0, {}, {}, -1)); }),
      Refused("backwards"));
  EXPECT_THAT(
      run([](Chain& c, const auto& x) { c.Matmul(x, x, {.top_k = 1}); }),
      Refused("use its TopK"));
  EXPECT_THAT(run([](Chain& c, const auto& x) { c.TopK(x, 1, {.device = 0}); }),
              Refused("give them to Run"));
  EXPECT_THAT(client->Run(Chain()).value().outputs, testing::IsEmpty());
}

// These requests and their responses lie on both sides of a packet's size.
TEST_P(OpsTest, AnyNumberOfOutputsComesBack) {
  const Array none = Numbers({0, 1, 1, 1, 1, 1, 1, 1}, 1);
  const Array a = Numbers({1, 1}, 1);
  for (const Array* first : {&none, &a}) {
    for (int count = 100; count < std::min(Info().limits.max_ops, 1025);
         count += 115) {
      Chain chain;
      const ChainValue x = chain.Copy(*first);
      for (int i = 0; i < count; ++i) chain.MatmulBackward(x, x, x);
      REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client->Run(chain));
      EXPECT_EQ(result.outputs.back().array.shape(), first->shape());
    }
  }
}

TEST_P(OpsTest, ScoresThatOverflowF16AreNamed) {
  // 256, and the rows 256, 512 and 1024.
  const uint16_t query = 0x5c00;
  const uint16_t rows[] = {0x5c00, 0x6000, 0x6400};
  const View a(&query, DType::kF16, {1, 1});
  const View b(rows, DType::kF16, {1, 3});
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(client->Matmul(a, b, {.top_k = 1}).value().warning,
                testing::HasSubstr("65504"));
  }
  EXPECT_EQ(client->Matmul(a, b, {.alpha = 0.125, .top_k = 1}).value().warning,
            "");
  REMUL_ASSERT_OK_AND_ASSIGN(
      const MatmulResult advised,
      client->Matmul(a, b, {.out_dtype = DType::kF32, .top_k = 1}));
  EXPECT_EQ(Elements<int64_t>(*advised.indices), Indices{2});

  Chain chain;
  uint16_t best = 0;
  const auto top =
      chain.TopK(chain.Matmul(a, b), 1,
                 {.values = {MutableView(&best, DType::kF16, {1, 1})}});
  EXPECT_THAT(client->Run(chain).value()[top.values].warning,
              testing::HasSubstr("65504"));
}

TEST_P(OpsTest, TheAdviceForAStoredI8MatrixGivesTheAnswer) {
  const int8_t weights[] = {100, -50};
  const RemoteTensor w = client->Put(View(weights, {2, 1})).value();
  const float query[] = {0.254F, 0.1F};
  EXPECT_THAT(client->Matmul(View(query, {1, 2}), w),
              FailsWith(Code::kInvalidArgument, "scale_a"));
  const float scale = 0.002F;
  const int8_t quantised[] = {127, 50};
  EXPECT_THAT(Values(client->Matmul(
                  View(quantised, {1, 2}), w,
                  {.scale_a = View(&scale, Dims()), .out_dtype = DType::kF32})),
              testing::ElementsAre(testing::FloatNear(20.4F, 1e-4F)));
}

}  // namespace
}  // namespace remul
