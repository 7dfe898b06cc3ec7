// The contract, swept over types, shapes, layouts and places.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "server/core/gemm_types.h"
#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

using server::GemmTypes;
using server::kGemmTypes;

struct Shapes {
  Dims a;
  Dims b;
};

Dims Bare(int64_t rows, int64_t cols) { return {rows, cols}; }
Shapes Mnk(int64_t m, int64_t n, int64_t k) { return {Bare(m, k), Bare(k, n)}; }

int64_t CountNumbers(const Values& values) {
  return std::count_if(values.data.begin(), values.data.end(),
                       [](double x) { return !std::isnan(x); });
}

class Sweep {
 public:
  explicit Sweep(ContractTest& test) : test_(test) {}

  // What is not given is drawn at random: layouts, places, factors and c.
  void Check(const GemmTypes& types, const Shapes& shapes, bool a_by_columns,
             bool b_by_columns, int homes = 3) {
    const Order order_a = OrderOf(a_by_columns);
    const Order order_b = OrderOf(b_by_columns);
    const auto order_d = static_cast<Order>(Draw(2) * Draw(6));
    const auto home_a = static_cast<Home>(Draw(homes));
    const auto home_b = static_cast<Home>(Draw(homes));
    const auto home_d = static_cast<Home>(Draw(homes));
    enum { kNoC, kWholeC, kRowC, kOutIsC };
    const int c_kind = Draw(home_d == Home::kStored ? 3 : 4);
    MatmulOptions options{.alpha = Draw(2) == 0 ? 1 : -0.75,
                          .out_dtype = types.d};
    SCOPED_TRACE(absl::StrFormat(
        "%s%s @ %s to %s; orders %d %d %d, homes %d %d %d, c %d, alpha %g",
        DTypeName(types.a), DimsToString(shapes.a), DimsToString(shapes.b),
        DTypeName(types.d), order_a, order_b, order_d, home_a, home_b, home_d,
        c_kind, options.alpha));

    const Values a = RandomValues(types.a, shapes.a, test_.random());
    const Values b = RandomValues(types.b, shapes.b, test_.random());
    Dims shape = BroadcastShapes({a.shape.data(), a.shape.size() - 2},
                                 {b.shape.data(), b.shape.size() - 2})
                     .value();
    shape.insert(shape.end(), {a.shape[a.shape.size() - 2], b.shape.back()});
    const Values c =
        RandomValues(types.d, c_kind == kRowC ? Bare(1, shape.back()) : shape,
                     test_.random());

    std::optional<ContractTest::Placed> out;
    if (home_d == Home::kStored) {
      options.keep = true;
    } else if (c_kind == kOutIsC || home_d == Home::kShared ||
               order_d != Order::kRows) {
      out = test_.Place(c_kind == kOutIsC ? c : Filled(shape, std::nan("")),
                        types.d, order_d, home_d == Home::kShared);
      options.out = out->view;
    }
    if (c_kind != kNoC) {
      options.beta = Draw(2) == 0 ? 1 : 1.5;
      options.c = c_kind == kOutIsC
                      ? Operand(out->view)
                      : test_.Input(c, types.d, static_cast<Order>(Draw(5)),
                                    static_cast<Home>(Draw(homes)));
    }
    const Operand operand_a = test_.Input(a, types.a, order_a, home_a);
    const Values d = test_.Multiply(
        operand_a, test_.Input(b, types.b, order_b, home_b), options);
    EXPECT_TRUE(Matches(d, {a, b, types.a, types.d, options.alpha,
                            options.beta.value_or(0), &c}));
    if (out) {
      EXPECT_EQ(CountNumbers(ContractTest::Read(out->whole->view())),
                std::ssize(d.data))
          << "elements beside `out` were written";
    }
    test_.ReleaseArrays();
  }

  void CheckEveryTranspose(const std::vector<Shapes>& all_shapes) {
    for (const GemmTypes& types : kGemmTypes) {
      for (const Shapes& shapes : all_shapes) {
        for (int transposes = 0;
             transposes < 4 && !::testing::Test::HasFailure(); ++transposes) {
          Check(types, shapes, transposes / 2 != 0, transposes % 2 != 0);
        }
      }
    }
  }

  void CheckEveryType(const Shapes& shapes, int homes) {
    for (const GemmTypes& types : kGemmTypes) {
      const bool a_by_columns = Draw(2) != 0;
      Check(types, shapes, a_by_columns, Draw(2) != 0, homes);
    }
  }

 private:
  int Draw(int choices) { return static_cast<int>(test_.random()() % choices); }

  Order OrderOf(bool by_columns) {
    if (by_columns) return Draw(3) == 0 ? Order::kWideColumns : Order::kColumns;
    return std::array{
        Order::kRows,     Order::kRows,        Order::kRows,
        Order::kWideRows, Order::kOffsetByOne, Order::kSparse}[Draw(6)];
  }

  ContractTest& test_;
};

TEST_P(ContractTest, EmptyAndSingleSizes) {
  Sweep(*this).CheckEveryTranspose(
      {Mnk(3, 4, 0), Mnk(0, 2, 5), Mnk(2, 0, 5), Mnk(70, 67, 0), Mnk(1, 1, 1),
       Mnk(1, 67, 75), Mnk(67, 1, 75), Mnk(67, 75, 1), Mnk(1, 1, 1003)});
}

TEST_P(ContractTest, OddAndAlignedSizes) {
  Sweep(*this).CheckEveryTranspose({Mnk(2, 3, 5), Mnk(33, 17, 35),
                                    Mnk(64, 80, 96), Mnk(65, 71, 67),
                                    Mnk(127, 61, 131)});
}

TEST_P(ContractTest, Batches) {
  Sweep(*this).CheckEveryTranspose({
      {{0, 2, 3}, {0, 3, 4}},
      {{5, 9, 7}, {5, 7, 11}},
      {{3, 16, 64}, {64, 72}},
      {{7, 1, 67}, {1, 67, 65}},
      {{65, 9}, {3, 9, 66}},
      {{2, 1, 5, 6}, {3, 6, 7}},
      {{2, 3, 1, 4, 3}, {2, 1, 4, 3, 5}},
      {{2, 66, 67}, {2, 67, 65}},
  });
}

TEST_P(ContractTest, SeveralPanels) {
  const bool tiny = GetParam().tiny;
  Sweep(*this).CheckEveryType(tiny ? Mnk(203, 189, 50) : Mnk(1283, 1409, 1100),
                              tiny ? 2 : 3);
  Sweep(*this).CheckEveryType(tiny ? Shapes{{40, 12, 20}, {40, 20, 10}}
                                   : Shapes{{300, 70, 90}, {300, 90, 60}},
                              3);
}

TEST_P(ContractTest, OperandsLargerThanDeviceMemory) {
  if (!GetParam().tiny || GetParam().lane != Transport::kLocal)
    GTEST_SKIP() << "needs regions and a small device";
  Sweep(*this).CheckEveryType(Mnk(1030, 810, 60), 2);
  Sweep(*this).CheckEveryType(Mnk(30, 20, 40000), 2);
}

TEST_P(ContractTest, ListOfProductsEachWithItsOwnShapeAndFactors) {
  struct Item {
    Values a, b, c;
    GemmTypes types;
  };
  std::vector<Item> items;
  std::vector<Product> products;
  for (int i = 0; i < 24; ++i) {
    const GemmTypes types = kGemmTypes[i % std::size(kGemmTypes)];
    const int64_t m = 1 + i * 37 % 90, n = 1 + i * 23 % 70, k = i * 41 % 100;
    const Item& item = items.emplace_back(
        Item{RandomValues(types.a, {m, k}, random()),
             RandomValues(types.b, {k, n}, random()),
             RandomValues(types.d, {m, n}, random()), types});
    products.push_back(
        {Input(item.a, types.a),
         Input(item.b, types.b, Order::kColumns, static_cast<Home>(i % 3)),
         {.alpha = 0.25 * i - 1,
          .beta = 0.5 * (i % 3),
          .c = Input(item.c, types.d),
          .out_dtype = types.d}});
  }
  REMUL_ASSERT_OK_AND_ASSIGN(const auto results, client().MatmulMany(products));
  ASSERT_EQ(results.size(), items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    const auto& [a, b, c, types] = items[i];
    EXPECT_TRUE(Matches(Read(results[i].array.view()),
                        {a, b, types.a, types.d, products[i].options.alpha,
                         *products[i].options.beta, &c}))
        << "product " << i;
  }
}

}  // namespace
}  // namespace remul
