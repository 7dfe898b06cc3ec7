#ifndef REMUL_SERVER_DISK_CHECKSUM_H_
#define REMUL_SERVER_DISK_CHECKSUM_H_

#include <cstdint>
#include <memory>
#include <string_view>

struct XXH3_state_s;  // NOLINT(readability-identifier-naming)

namespace remul::server {

// The 64-bit XXH3 of some bytes, signed as SQLite's integers are.
class Checksum {
 public:
  static int64_t Of(std::string_view bytes);

  Checksum();

  void Add(std::string_view bytes);
  // Gives that of all that was added, and starts anew.
  int64_t Finish();

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };

  std::unique_ptr<XXH3_state_s, Free> state_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DISK_CHECKSUM_H_
