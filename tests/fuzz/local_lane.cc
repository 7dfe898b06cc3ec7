// Fuzzes a connection of the local lane. An input is a byte that says whether
// to begin as a client should, and then packets with "\n--\n" between them. The
// first byte of each picks the descriptor that comes with it, whether the
// answers so far are awaited, and whether it goes through the ring.

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "absl/strings/str_split.h"
#include "remul/v1/local.pb.h"
#include "server/transport/local/connection.h"
#include "tests/fuzz/rig.h"

namespace remul::server {
namespace {

class Peer {
 public:
  explicit Peer(FuzzRig& rig) {
    int ends[2];
    Require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0,
            "a socket opens");
    socket_ = UniqueFd(ends[0]);
    connection_ = std::make_shared<Connection>(
        UniqueFd(ends[1]), std::make_shared<UniqueFd>(epoll_create1(0)),
        rig.service);
  }

  // False once the server would have hung up.
  bool Send(std::string_view packet, int attached = -1) {
    return SendFrame(socket_.get(), packet, attached).value() &&
           connection_->Read(buffer_);
  }

  // The same for a packet in the ring.
  bool Put(std::string_view packet) {
    rings_.out().Put(packet);
    return Send(kNudge);
  }
  int rings_fd() const { return memfd_.get(); }

  // Nothing once the server has closed its end.
  std::optional<v1::LocalResponse> Receive() {
    absl::StatusOr<Frame> frame = rings_.in().Take(buffer_);
    while (frame.ok() && (frame->bytes.empty() || frame->bytes == kNudge)) {
      if (!rings_.in().PrepareToSleep()) {
        frame = rings_.in().Take(buffer_);
        continue;
      }
      pollfd readable{.fd = socket_.get(), .events = POLLIN};
      // libFuzzer's own alarm interrupts it twice a minute.
      Require(TEMP_FAILURE_RETRY(poll(&readable, 1, 20000)) == 1,
              "no call hangs");
      frame = ReceiveFrame(socket_.get(), buffer_);
    }
    if (absl::IsUnavailable(frame.status())) return std::nullopt;
    v1::LocalResponse response;
    Require(frame.ok() && response.ParseFromString(std::string(frame->bytes)),
            "an answer is a LocalResponse that fits a packet");
    return response;
  }

  void HangUp() {
    std::exchange(connection_, nullptr)->Close();
    while (Receive()) {
    }
  }

 private:
  UniqueFd socket_;
  const UniqueFd memfd_ = CreateSealedMemfd(Rings::kBytes).value();
  Rings rings_ = Rings::Map(memfd_, Rings::Side::kClient).value();
  std::shared_ptr<Connection> connection_;
  std::vector<char> buffer_ = std::vector<char>(kMaxFrameBytes);
};

// Returns the handle of a region.
std::string Greet(FuzzRig& rig, Peer& peer) {
  v1::LocalRequest request;
  request.set_id(1);
  request.mutable_hello()->set_version(kLocalLaneVersion);
  request.mutable_hello()->set_rings(true);
  peer.Send(request.SerializeAsString(), peer.rings_fd());
  Require(peer.Receive()->has_hello(), "hello is answered");
  request.mutable_register_region();
  peer.Send(request.SerializeAsString(), rig.memfd.get());
  return peer.Receive()->register_region().region();
}

void Fuzz(FuzzRig& rig, std::string input) {
  Peer peer(rig);
  if (input[0] != 0) input = FuzzRig::WithRegion(input, Greet(rig, peer));
  const UniqueFd other(epoll_create1(0));
  const int descriptors[] = {-1, -1, rig.memfd.get(), other.get()};
  const std::vector<std::string> packets =
      absl::StrSplit(input.substr(1), "\n--\n");
  for (const std::string& packet : packets) {
    if (packet.size() < 2) continue;
    if (!((packet[0] & 8) != 0
              ? peer.Put(packet.substr(1))
              : peer.Send(packet.substr(1), descriptors[packet[0] & 3])))
      break;
    while ((packet[0] & 4) != 0 && rig.service.Busy())
      std::this_thread::yield();
  }
  peer.HangUp();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  Fuzz(FuzzRig::Get(), std::string(data, data + size));
  FuzzRig::Get().Reset();
  return 0;
}

}  // namespace remul::server
