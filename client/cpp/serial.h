#ifndef REMUL_CLIENT_CPP_SERIAL_H_
#define REMUL_CLIENT_CPP_SERIAL_H_

#include <atomic>
#include <cstdint>

namespace remul::internal {

// A number above 0 that, unlike an address, this process never uses again.
inline int64_t NextSerial() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_SERIAL_H_
