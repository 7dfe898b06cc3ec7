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

}  // namespace
}  // namespace remul::server
