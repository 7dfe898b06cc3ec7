#ifndef REMUL_COMMON_FRAME_H_
#define REMUL_COMMON_FRAME_H_

// Packets of the local lane, and the descriptors that travel with them.

#include <sys/un.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace remul {

inline constexpr int kLocalLaneVersion = 1;
inline constexpr size_t kMaxFrameBytes = 65536;

// Fails if `path` is empty or too long for a Unix socket.
absl::StatusOr<sockaddr_un> SocketAddress(const std::string& path);

// Connects to the SEQPACKET socket at `path`; UNAVAILABLE if none answers.
absl::StatusOr<UniqueFd> ConnectSocket(const std::string& path);

// Sends one packet, with the descriptor `attached` unless that is negative.
// Never blocks: false means that the socket has no room now. UNAVAILABLE once
// the peer has gone.
absl::StatusOr<bool> SendFrame(int socket, std::string_view bytes,
                               int attached = -1);

struct Frame {
  // Within the caller's buffer. Empty if no packet was waiting.
  std::string_view bytes;
  // The first descriptor that came with it. Any others have been closed.
  UniqueFd attached;
  // A descriptor came, but this process had no room for it.
  bool attached_lost = false;
};

// Takes one packet. Never blocks. UNAVAILABLE once the peer has gone, and
// RESOURCE_EXHAUSTED for a packet larger than `buffer`, which is dropped.
absl::StatusOr<Frame> ReceiveFrame(int socket, std::span<char> buffer);

}  // namespace remul

#endif  // REMUL_COMMON_FRAME_H_
