#include "tests/server/reference.h"

#include <cmath>
#include <cstdint>

namespace remul::server {
namespace {

uint16_t Bits(double value, DType dtype) {
  uint16_t bits = 0;
  Encode(value, dtype, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

TEST(ReferenceTest, EncodesKnownValues) {
  EXPECT_EQ(Bits(1, DType::kF16), 0x3c00);
  EXPECT_EQ(Bits(-65504, DType::kF16), 0xfbff);
  EXPECT_EQ(Bits(65520, DType::kF16), 0x7c00);
  EXPECT_EQ(Bits(0x1p-24, DType::kF16), 1);
  EXPECT_EQ(Bits(1 + 0x1p-11, DType::kF16), 0x3c00);
  EXPECT_EQ(Bits(0, DType::kBF16), 0);
  EXPECT_EQ(Bits(-2.5, DType::kBF16), 0xc020);
  const float third = 1.0F / 3;
  EXPECT_EQ(Decode(DType::kF32, reinterpret_cast<const std::byte*>(&third)),
            third);
}

TEST(ReferenceTest, EncodesEightBitTypes) {
  EXPECT_EQ(Bits(1, DType::kF8E4M3), 0x38);
  EXPECT_EQ(Bits(-448, DType::kF8E4M3), 0xfe);
  EXPECT_EQ(Bits(0x1p-9, DType::kF8E4M3), 1);
  EXPECT_EQ(Bits(std::nan(""), DType::kF8E4M3), 0x7f);
  EXPECT_EQ(Bits(57344, DType::kF8E5M2), 0x7b);
  EXPECT_EQ(Bits(HUGE_VAL, DType::kF8E5M2), 0x7c);
  EXPECT_EQ(Bits(2.5, DType::kI8), 2);
  EXPECT_EQ(Bits(-1.5, DType::kI8), 0xfe);
  EXPECT_EQ(Bits(1000, DType::kI8), 0x7f);
  EXPECT_EQ(Bits(-HUGE_VAL, DType::kI8), 0x80);
  EXPECT_EQ(Bits(std::nan(""), DType::kI8), 0);
  for (const auto& [type, expected_nans] :
       {std::pair(DType::kF8E4M3, 2), std::pair(DType::kF8E5M2, 6),
        std::pair(DType::kI8, 0)}) {
    int nans = 0;
    for (int code = 0; code < 256; ++code) {
      const auto byte = static_cast<std::byte>(code);
      const double value = Decode(type, &byte);
      if (std::isnan(value)) {
        ++nans;
      } else {
        EXPECT_EQ(Bits(value, type), code);
      }
    }
    EXPECT_EQ(nans, expected_nans);
  }
}

TEST(ReferenceTest, NoticesAnErrorJustPastRounding) {
  const Values a{{1, 2}, {0.5, 0.25}};
  const Values b{{2, 1}, {1, 2}};
  const auto accepts = [&](double d, DType type) {
    return static_cast<bool>(Matches({{1, 1}, {d}}, {a, b, type, type}));
  };
  EXPECT_TRUE(accepts(1, DType::kF64));
  EXPECT_FALSE(accepts(1 + 0x1p-48, DType::kF64));
  EXPECT_FALSE(accepts(1 + 0x1p-20, DType::kF32));
  EXPECT_FALSE(accepts(1 + 0x1p-10, DType::kF16));
  EXPECT_FALSE(accepts(1 + 0x1p-7, DType::kBF16));
  EXPECT_FALSE(accepts(std::nan(""), DType::kF32));
}

TEST(ReferenceTest, KnowsTheEpilogueAndComplexProducts) {
  using Function = Expected::Function;
  const Values a{{2, 1}, {1, 2}};
  const Values b{{1, 2}, {1, -1}};
  const Values scale_a{{2}, {1, 0.5}};
  const Values scale_b{{2}, {1, 2}};
  const Values bias{{2}, {-1, 3}};
  // Before the activation, both rows are 1, -1.
  const auto accepts = [&](Function function, double left, double right) {
    return static_cast<bool>(
        Matches({{2, 2}, {left, right, left, right}},
                {a, b, DType::kF32, DType::kF32, 2, 0, nullptr, &bias, function,
                 &scale_a, &scale_b}));
  };
  EXPECT_TRUE(accepts(Function::kNone, 1, -1));
  EXPECT_TRUE(accepts(Function::kRelu, 1, 0));
  EXPECT_FALSE(accepts(Function::kRelu, 1, -1e-9));
  EXPECT_TRUE(accepts(Function::kGelu, 0.841192, -0.158808));
  EXPECT_FALSE(accepts(Function::kGelu, 0.841345, -0.158655));  // The erf form.
  EXPECT_TRUE(accepts(Function::kSilu, 0.7310586, -0.2689414));

  const Values z{{1, 1}, {1}, {2}};
  const Expected square{z, z, DType::kC64, DType::kC64, {0, 1}};
  EXPECT_TRUE(Matches({{1, 1}, {-4}, {-3}}, square));
  EXPECT_FALSE(Matches({{1, 1}, {-4}, {3}}, square));
}

TEST(ReferenceTest, SumsOverBatchesAndRanksRows) {
  const auto [x, y] =
      SummedInto({2, 1}, {{2, 2, 1}, {1, 2, 3, 4}}, {{2, 1, 1}, {10, 100}});
  EXPECT_TRUE(Matches({{2, 1}, {310, 420}}, {x, y, DType::kF64, DType::kF64}));

  const double nan = std::nan("");
  const auto [values, indices] =
      Largest({{6}, {-0.0, HUGE_VAL, 0, nan, -1, nan}}, 5);
  EXPECT_TRUE(SameValues(values, {{5}, {nan, nan, HUGE_VAL, 0, 0}}));
  EXPECT_TRUE(SameValues(indices, {{5}, {3, 5, 1, 0, 2}}));
  EXPECT_FALSE(SameValues(values, indices));
}

}  // namespace
}  // namespace remul::server
