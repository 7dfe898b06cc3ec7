// Multiplies through the remuld at $REMUL_ADDRESS, and checks the answer.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

#include "remul/client.h"

namespace {

constexpr int64_t kM = 256;
constexpr int64_t kN = 384;
constexpr int64_t kK = 512;

std::vector<float> RandomMatrix(int64_t elements, unsigned seed) {
  std::mt19937 bits(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> matrix(elements);
  for (float& value : matrix) value = uniform(bits);
  return matrix;
}

// True if each element of `d` is within the rounding error of an f32 sum.
bool IsProduct(const float* a, const float* b, const float* d) {
  for (int64_t i = 0; i < kM; ++i) {
    for (int64_t j = 0; j < kN; ++j) {
      double sum = 0;
      double magnitude = 0;
      for (int64_t p = 0; p < kK; ++p) {
        const double term = double{a[i * kK + p]} * b[p * kN + j];
        sum += term;
        magnitude += std::abs(term);
      }
      if (!(std::abs(d[i * kN + j] - sum) <= kK * 0x1p-23 * magnitude))
        return false;
    }
  }
  return true;
}

absl::Status Run() {
  const absl::StatusOr<remul::Client> client = remul::Client::Connect();
  if (!client.ok()) return client.status();
  const absl::StatusOr<remul::ServerInfo> server = client->Info();
  if (!server.ok()) return server.status();

  const std::vector<float> a = RandomMatrix(kM * kK, 1);
  const std::vector<float> b = RandomMatrix(kK * kN, 2);
  // B goes to the server once, and each call then sends only A.
  const absl::StatusOr<remul::RemoteTensor> weights =
      client->Put(remul::View(b.data(), {kK, kN}));
  if (!weights.ok()) return weights.status();

  for (const char* call : {"first", "second"}) {
    const auto start = std::chrono::steady_clock::now();
    const absl::StatusOr<remul::MatmulResult> d =
        client->Matmul(remul::View(a.data(), {kM, kK}), *weights);
    const std::chrono::duration<double, std::milli> took =
        std::chrono::steady_clock::now() - start;
    if (!d.ok()) return d.status();
    if (!IsProduct(a.data(), b.data(), d->array.data<float>()))
      return absl::DataLossError("the product is wrong");

    const remul::ServerInfo::Device& device = server->devices[d->report.device];
    std::printf(
        "C++, %s call: f32 [%ld, %ld] @ [%ld, %ld] is correct. %.2f ms (%.2f "
        "ms on %s device %s), %s lane\n",
        call, kM, kK, kK, kN, took.count(),
        static_cast<double>(d->report.run_ns) / 1e6, device.kind.c_str(),
        device.name.c_str(), remul::TransportName(client->transport()));
  }
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (status.ok()) return 0;
  std::fprintf(stderr, "quickstart: %s\n", status.ToString().c_str());
  return 1;
}
