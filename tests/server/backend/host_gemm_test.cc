#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <random>
#include <thread>
#include <vector>

#include "server/backend/cpu/kernels.h"

namespace remul::server {
namespace {

// Checks a product of small whole numbers, which is exact, in every order of
// its inputs.
template <typename T>
void ExpectExact(DType dtype, int64_t m, int64_t n, int64_t k, bool urgent) {
  std::mt19937 random(5);
  const auto fill = [&](int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = T(static_cast<float>(random() % 7) - 3);
    return values;
  };
  const std::vector<T> a = fill(m * k);
  const std::vector<T> b = fill(k * n);
  for (int order = 0; order < 4; ++order) {
    const bool a_by_columns = order / 2 == 1;
    const bool b_by_columns = order % 2 == 1;
    const float beta = order == 1 ? 2 : 0;
    std::vector<T> d(m * n, T(beta == 0 ? NAN : 5));
    std::vector<float> workspace;
    HostGemm({{dtype, dtype, dtype},
              1,
              m,
              n,
              k,
              {a_by_columns, a_by_columns ? m : k},
              {b_by_columns, b_by_columns ? k : n},
              {false, n}},
             {reinterpret_cast<const std::byte*>(a.data()),
              reinterpret_cast<const std::byte*>(b.data()),
              reinterpret_cast<std::byte*>(d.data()), -2, beta},
             workspace, urgent);
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        T sum = 0;
        for (int64_t l = 0; l < k; ++l)
          sum += a[a_by_columns ? l * m + i : i * k + l] *
                 b[b_by_columns ? j * k + l : l * n + j];
        ASSERT_EQ(d[i * n + j], T(-2) * sum + T(5 * beta))
            << m << " x " << n << " x " << k << ", order " << order;
      }
    }
  }
}

TEST(HostGemmTest, ASmallUrgentProductDoesNotWaitForTheBlasThreads) {
  const absl::MutexLock busy(&BlasThreadsMutex());
  const std::jthread urgent([] {
    ExpectExact<float>(DType::kF32, 32, 256, 256, true);
    ExpectExact<double>(DType::kF64, 67, 45, 131, true);
    ExpectExact<std::complex<float>>(DType::kC64, 65, 9, 130, true);
    ExpectExact<float>(DType::kF32, 1, 2100, 131, true);
  });
}

TEST(HostGemmTest, AMatrixTimesAVectorIsRightOnEitherSide) {
  ExpectExact<float>(DType::kF32, 1, 701, 403, false);
  ExpectExact<float>(DType::kF32, 701, 1, 403, false);
  ExpectExact<double>(DType::kF64, 1, 3, 100001, false);
  ExpectExact<double>(DType::kF64, 100001, 1, 3, false);
  ExpectExact<float>(DType::kF32, 1, 1, 300001, false);
}

TEST(HostGemmTest, EveryTinySizeIsRight) {
  for (int64_t n = 1; n <= 5; ++n) {
    for (int64_t k = 1; k <= 5; ++k) {
      ExpectExact<float>(DType::kF32, 3, n, k, false);
      ExpectExact<std::complex<double>>(DType::kC128, 8, n, k, false);
    }
  }
}

}  // namespace
}  // namespace remul::server
