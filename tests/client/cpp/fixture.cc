#include "tests/client/cpp/fixture.h"

#include <cstring>
#include <utility>

#include "absl/time/clock.h"

namespace remul {

void Fill(const MutableView& packed, uint32_t seed) {
  auto* values = packed.data<float>();
  const int64_t count = packed.geometry().elements();
  uint64_t state = seed;
  for (int64_t i = 0; i < count; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    values[i] = static_cast<float>(static_cast<int>(state >> 60) - 8);
  }
}

Array Numbers(const Dims& shape, uint32_t seed) {
  Array array = Array::Create(DType::kF32, shape).value();
  Fill(array.view(), seed);
  return array;
}

Floats Values(const View& view) {
  Floats values(view.geometry().elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t offset = 0;
    int64_t rest = i;
    for (size_t axis = view.shape().size(); axis-- > 0;) {
      offset += rest % view.shape()[axis] * view.strides()[axis];
      rest /= view.shape()[axis];
    }
    std::memcpy(&values[i], view.data() + offset * 4, 4);
  }
  return values;
}

Floats Times(const View& a, const View& b, float beta, const Floats& c) {
  const int64_t m = a.shape()[0];
  const int64_t k = a.shape()[1];
  const int64_t n = b.shape()[1];
  const Floats left = Values(a);
  const Floats right = Values(b);
  Floats d(m * n);
  for (size_t i = 0; i < c.size(); ++i) d[i] = beta * c[i];
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j)
        d[i * n + j] += left[i * k + p] * right[p * n + j];
    }
  }
  return d;
}

Floats Values(const absl::StatusOr<MatmulResult>& result) {
  EXPECT_EQ(result.status(), absl::OkStatus());
  return result.ok() ? Values(result->array.view()) : Floats();
}

Floats Values(const RemoteTensor& tensor) {
  const absl::StatusOr<Array> array = tensor.Read();
  EXPECT_EQ(array.status(), absl::OkStatus());
  return array.ok() ? Values(array->view()) : Floats();
}

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time limit = absl::Now() + absl::Seconds(30);
  while (!condition()) {
    if (absl::Now() > limit) return false;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return true;
}

void LaneTest::Start(std::vector<std::string> flags, ConnectOptions options) {
  client.reset();
  REMUL_ASSERT_OK_AND_ASSIGN(daemon, DaemonProcess::Start(std::move(flags)));
  REMUL_ASSERT_OK_AND_ASSIGN(client, Connect(std::move(options)));
}

absl::StatusOr<Client> LaneTest::Connect(ConnectOptions options) {
  options.transport = GetParam();
  return Client::Connect(daemon->address(), std::move(options));
}

Array LaneTest::Make(bool shared, const Dims& shape, uint32_t seed) {
  if (!shared) return Numbers(shape, seed);
  Array array = client->Empty(DType::kF32, shape).value();
  Fill(array.view(), seed);
  return array;
}

ServerInfo LaneTest::Info() { return client->Info().value(); }

}  // namespace remul
