#include "common/frame.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul {
namespace {

// Room for a descriptor or two. The kernel closes those that do not fit.
struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

absl::Status Unavailable(const std::string& what, int error) {
  return absl::UnavailableError(
      absl::StrCat(what, ": ", std::generic_category().message(error)));
}

}  // namespace

absl::StatusOr<sockaddr_un> SocketAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the socket path \"%s\" has %d bytes; it must have 1 to %d", path,
        path.size(), sizeof(address.sun_path) - 1));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

absl::StatusOr<UniqueFd> ConnectSocket(const std::string& path) {
  REMUL_ASSIGN_OR_RETURN(const sockaddr_un address, SocketAddress(path));
  UniqueFd fd(
      socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid() ||
      connect(fd.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) != 0) {
    const int error = errno;
    return Unavailable("cannot connect to " + path, error);
  }
  return fd;
}

absl::StatusOr<bool> SendFrame(int socket, std::string_view bytes,
                               int attached) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  Control control{};
  if (attached >= 0) {
    message.msg_control = control.bytes;
    message.msg_controllen = sizeof(control.bytes);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(header), &attached, sizeof(int));
  }
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
  const int error = errno;
  if (error == EAGAIN) return false;
  return Unavailable("cannot write to the local socket", error);
}

absl::StatusOr<Frame> ReceiveFrame(int socket, std::span<char> buffer) {
  iovec data{buffer.data(), buffer.size()};
  Control control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes,
                 .msg_controllen = sizeof(control.bytes)};
  const ssize_t size =
      recvmsg(socket, &message, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
  if (size < 0) {
    const int error = errno;
    if (error == EAGAIN) return Frame{};
    return Unavailable("cannot read from the local socket", error);
  }
  Frame frame;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET &&
      header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int fd;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof(int));
      UniqueFd owner(fd);
      if (at == 0) frame.attached = std::move(owner);
    }
  }
  frame.attached_lost =
      (message.msg_flags & MSG_CTRUNC) != 0 && !frame.attached.valid();
  if (size == 0) return absl::UnavailableError("the local socket was closed");
  if (static_cast<size_t>(size) > buffer.size()) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a packet has %d bytes but the limit is %d; send it by gRPC", size,
        buffer.size()));
  }
  frame.bytes = {buffer.data(), static_cast<size_t>(size)};
  return frame;
}

}  // namespace remul
