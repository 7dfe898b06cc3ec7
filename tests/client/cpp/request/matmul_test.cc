#include <cstring>

#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using MatmulTest = LaneTest;
REMUL_ON_BOTH_LANES(MatmulTest);

// Views of `square` in the forms that users hold, all 6 x 6.
std::vector<View> FormsOf(const View& square) {
  const View corner = square.Slice(0, 1, 7).Slice(1, 2, 8);
  return {View(square.data<float>(), {6, 6}),
          corner,
          corner.Transposed(),
          square.Slice(0, 0, 12, 2).Slice(1, {}, {}, 3),
          corner.Slice(0, {}, {}, -1),
          corner.Slice(1, {}, {}, -1).Transposed(),
          View(square.data<float>(), {6, 6}, {0, 1}),
          View(square.data<float>() + 1, {6, 6}, {1, 1})};
}

TEST_P(MatmulTest, TakesViewsAsUsersHoldThem) {
  for (const bool shared : {false, true}) {
    const Array left = Make(shared, {18, 18}, 1);
    const Array right = Make(shared, {18, 18}, 2);
    for (const View& a : FormsOf(left.view())) {
      for (const View& b : FormsOf(right.view()))
        EXPECT_EQ(Values(client->Matmul(a, b)), Times(a, b));
    }
  }
}

TEST_P(MatmulTest, TakesMisalignedMemory) {
  const Array a = Numbers({3, 3}, 1);
  for (const bool shared : {false, true}) {
    Array memory = Make(shared, {20}, 2);
    std::memcpy(memory.data() + 1, a.data(), a.bytes());
    const MutableView out(memory.data() + 41, DType::kF32, {3, 3});
    REMUL_ASSERT_OK(client->Matmul(View(memory.data() + 1, DType::kF32, {3, 3}),
                                   a, {.out = out}));
    EXPECT_EQ(Values(out), Times(a.view(), a.view()));
  }
}

TEST_P(MatmulTest, VectorsFollowNumPy) {
  const Array v = Numbers({4}, 1);
  const Array stack = Numbers({2, 4, 4}, 2);
  const View row = v.view().Expanded(0);
  const View column = v.view().Expanded(1);

  const auto dot = client->Matmul(v, v);
  ASSERT_EQ(Values(dot), Times(row, column));
  EXPECT_EQ(dot->array.shape(), Dims());

  const Array c = Numbers({2, 4}, 3);
  const auto right = client->Matmul(stack, v, {.c = c});
  ASSERT_EQ(Values(right), Times(View(stack.data<float>(), {8, 4}), column, 1,
                                 Values(c.view())));
  EXPECT_EQ(right->array.shape(), (Dims{2, 4}));

  // One value of C for each matrix of the stack.
  const Floats each = {100, 200};
  REMUL_ASSERT_OK_AND_ASSIGN(
      const MatmulResult left,
      client->Matmul(v, stack, {.c = View(each.data(), {2, 1}), .keep = true}));
  EXPECT_EQ(left.kept->shape(), (Dims{2, 4}));
  EXPECT_EQ(
      Values(left.kept->Slice(0, 1, 2)),
      Times(row, View(stack.data<float>() + 16, {4, 4}), 1, Floats(4, 200)));
}

TEST_P(MatmulTest, EmptyShapes) {
  EXPECT_EQ(Values(client->Matmul(Numbers({3, 0}, 1), Numbers({0, 4}, 2))),
            Floats(12, 0));
  REMUL_ASSERT_OK_AND_ASSIGN(const Array none,
                             client->Empty(DType::kF32, {0, 5}));
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult d,
                             client->Matmul(none, Numbers({5, 2}, 1)));
  EXPECT_EQ(d.array.shape(), (Dims{0, 2}));
}

TEST_P(MatmulTest, PassesOnEachOption) {
  ASSERT_NO_FATAL_FAILURE(Start({"--devices", "cpu,cpu"}));
  const uint16_t three = 0x4040;  // In bf16.
  const View a(&three, DType::kBF16, {1, 1});
  const float ten = 10;
  const auto d = client->Matmul(a, a,
                                {.alpha = 2,
                                 .beta = -1,
                                 .c = View(&ten, {}),
                                 .out_dtype = DType::kF32,
                                 .device = 1});
  ASSERT_EQ(Values(d), Floats{8});
  EXPECT_EQ(d->report.device, 1);
  EXPECT_EQ(d->report.merged, 1);
  EXPECT_GT(d->report.run_ns, 0);

  float out = 0;  // Its type decides the result's.
  REMUL_ASSERT_OK(client->Matmul(a, a, {.out = MutableView(&out, {1, 1})}));
  EXPECT_EQ(out, 9);
}

TEST_P(MatmulTest, OutLeavesItsNeighboursAlone) {
  const Array a = Numbers({4, 5}, 1);
  const Array b = Numbers({5, 4}, 2);
  for (const bool shared : {false, true}) {
    for (const int form : {0, 1, 2}) {
      Array wide = Make(shared, {4, 9}, 3);
      const Floats before = Values(wide.view().Slice(1, 0, 3));
      const Floats after = Values(wide.view().Slice(1, 7, 9));
      MutableView out = wide.view().Slice(1, 3, 7);
      if (form == 1) out = out.Transposed();
      if (form == 2) out = out.Slice(0, {}, {}, -1);
      EXPECT_EQ(Values(client->Matmul(a, b, {.out = out})), Floats());
      EXPECT_EQ(Values(out), Times(a.view(), b.view()));
      EXPECT_EQ(Values(wide.view().Slice(1, 0, 3)), before);
      EXPECT_EQ(Values(wide.view().Slice(1, 7, 9)), after);
    }
  }
}

TEST_P(MatmulTest, OutMayOverlapAnyInput) {
  const Array b = Numbers({4, 4}, 1);
  for (const bool shared : {false, true}) {
    for (int form = 0; form < 5; ++form) {
      SCOPED_TRACE(form);
      Array memory = Make(shared, {6, 4}, 2);
      const MutableView out = memory.view().Slice(0, 0, 4);
      const View shifted = memory.view().Slice(0, 2, 6);
      const auto [a, c] = std::array<std::pair<View, View>, 5>{
          {{b.view(), out},
           {out, out},
           {shifted, b.view()},
           {b.view(), shifted},
           {b.view(), out.Transposed()}}}[form];
      const Floats expected = Times(a, b.view(), 2, Values(c));
      REMUL_ASSERT_OK(client->Matmul(a, b, {.beta = 2, .c = c, .out = out}));
      EXPECT_EQ(Values(out), expected);
    }
  }
}

TEST_P(MatmulTest, ManyRunAsOneRequestOnTheOldInputs) {
  for (const bool shared : {false, true}) {
    Array x = Make(shared, {3, 3}, 1);
    Array wide = Make(shared, {3, 6}, 2);
    const Floats square = Times(x.view(), x.view());
    const Array a = Numbers({2, 5}, 3);
    const Array b = Numbers({5, 7}, 4);
    const std::vector<Product> products = {
        {x, x, {.out = x.view()}},
        {x, x, {.out = wide.view().Slice(1, 0, 3)}},
        {x, x, {.out = wide.view().Slice(1, 3, 6), .keep = true}},
        {a, b},
        {b.view().Transposed(), b}};
    REMUL_ASSERT_OK_AND_ASSIGN(const auto results,
                               client->MatmulMany(products));
    EXPECT_EQ(Values(x.view()), square);
    EXPECT_EQ(Values(wide.view().Slice(1, 0, 3)), square);
    EXPECT_EQ(Values(wide.view().Slice(1, 3, 6)), square);
    EXPECT_EQ(Values(*results[2].kept), square);
    EXPECT_EQ(Values(results[3].array.view()), Times(a.view(), b.view()));
    EXPECT_EQ(Values(results[4].array.view()),
              Times(b.view().Transposed(), b.view()));
  }
}

TEST_P(MatmulTest, ARequestOrResponseMayExceedAPacket) {
  const int count = std::min(Info().limits.max_ops, 1000);
  const Array rows = Numbers({count, 3}, 1);
  const Array b = Numbers({3, 2}, 2);
  std::vector<Product> products;
  products.reserve(count);
  for (int i = 0; i < count; ++i)
    products.push_back(
        {rows.view().Slice(0, i, i + 1), b, {.keep = i % 2 == 1}});
  REMUL_ASSERT_OK_AND_ASSIGN(const auto results, client->MatmulMany(products));
  for (int i = 0; i < count; i += 37) {
    EXPECT_EQ(
        i % 2 == 1 ? Values(*results[i].kept) : Values(results[i].array.view()),
        Times(*products[i].a.host(), b.view()));
  }
}

TEST_P(MatmulTest, ArraysOutliveLaterCallsAndTheClient) {
  const Array a = Make(/*shared=*/true, {8, 8}, 1);
  const Floats expected = Times(a.view(), a.view());
  const auto first = client->Matmul(a, a);
  for (uint32_t i = 0; i < 1000; ++i)
    REMUL_ASSERT_OK(client->Matmul(Numbers({8, 8}, i), a));
  REMUL_ASSERT_OK_AND_ASSIGN(client, Connect());
  EXPECT_EQ(Values(first), expected);
  EXPECT_EQ(Values(client->Matmul(a, a)), expected);
}

TEST_P(MatmulTest, BadArgumentsAreNamedAndWriteNothing) {
  const Array a = Numbers({2, 3}, 1);
  const Array b = Numbers({3, 4}, 2);
  Array out = Numbers({2, 4}, 3);
  const Floats before = Values(out.view());
  const auto refused = [](const char* text) {
    return FailsWith(Code::kInvalidArgument, text);
  };
  EXPECT_THAT(client->Matmul(a, a),
              refused("a is f32[2, 3] and b is f32[2, 3]"));
  EXPECT_THAT(client->Matmul(a, View(b.data(), DType::kF16, {3, 4})),
              refused("one type"));
  EXPECT_THAT(client->Matmul(Numbers({}, 1), b), refused("one axis"));
  EXPECT_THAT(client->Matmul(Numbers({2, 2, 3}, 1), Numbers({3, 3, 4}, 1)),
              refused("batch"));
  EXPECT_THAT(client->Matmul(a, b.view().Slice(5, 0, 1)),
              refused("b: cannot slice"));
  EXPECT_THAT(client->Matmul(View(nullptr, DType::kF32, {2, 3}), b),
              refused("a: data"));
  EXPECT_THAT(client->Matmul(a, b, {.c = a}), refused("c is f32[2, 3]"));
  EXPECT_THAT(client->Matmul(a, b, {.out = out.view().Transposed()}),
              refused("out is f32[4, 2]"));
  EXPECT_THAT(
      client->Matmul(a, b,
                     {.out = MutableView(out.data<float>(), {2, 4}, {0, 1})}),
      refused("overlap"));
  EXPECT_THAT(client->Matmul(a, b, {.beta = 1, .out = out.view()}),
              refused("beta"));
  EXPECT_THAT(client->Matmul(a, b, {.out = out.view(), .device = 99}),
              refused("99"));
  const Product bad[] = {{a, b, {.out = out.view()}}, {a, b, {.device = 0}}};
  EXPECT_THAT(client->MatmulMany(bad), refused("products[1]: device"));
  EXPECT_THAT(client->Empty(DType::kF32, {-1}), refused("shape[0] is -1"));
  EXPECT_EQ(Values(out.view()), before);
  EXPECT_EQ(Values(client->Matmul(a, b)), Times(a.view(), b.view()));
}

TEST_P(MatmulTest, AVastResultIsRefusedBeforeItIsAllocated) {
  const Array column = Numbers({600000, 1}, 1);
  EXPECT_THAT(client->Matmul(column, column.view().Transposed()),
              FailsWith(Code::kResourceExhausted, "this machine's memory"));
}

}  // namespace
}  // namespace remul
