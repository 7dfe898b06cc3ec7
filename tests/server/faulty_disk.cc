// Preloaded into remuld, this stands between it and the files under the folder
// $REMUL_DISK/data. tests/support/faulty_disk.py is its other half.
//
// It numbers their writes and flushes, and spoils those that the file `control`
// asks for. It also keeps in `flushed` what a power cut would leave: for each
// inode, a file's bytes or a folder's list of names, as of its last flush.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>

namespace {

namespace fs = std::filesystem;

struct Control {
  std::atomic<int64_t> calls;
  // The calls from the first of these to before the second are spoilt.
  std::atomic<int64_t> begin;
  std::atomic<int64_t> end;
  // Their errno, or kKill. With any other below 0, they wait until `end` no
  // longer includes them.
  std::atomic<int64_t> fault;
};
constexpr int64_t kKill = -1;

const fs::path& Root() {
  static const auto* root = new fs::path(std::getenv("REMUL_DISK"));
  return *root;
}

// Empty if it is not in the data folder.
fs::path PathOf(int fd) {
  std::error_code error;
  fs::path path =
      fs::read_symlink("/proc/self/fd/" + std::to_string(fd), error);
  return path.string().starts_with((Root() / "data").string()) ? path
                                                               : fs::path();
}

// Gives the call's errno, or 0 if it is to succeed.
int NextFault() {
  static auto* const kControl = static_cast<Control*>(
      mmap(nullptr, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED,
           open((Root() / "control").c_str(), O_RDWR | O_CLOEXEC), 0));
  const int64_t call = kControl->calls++;
  if (call < kControl->begin || call >= kControl->end) return 0;
  const int64_t fault = kControl->fault;
  if (fault == kKill) kill(getpid(), SIGKILL);
  while (fault < 0 && call < kControl->end) usleep(1000);
  return fault < 0 ? 0 : static_cast<int>(fault);
}

// Empty if the file has gone. A link keeps its number from being used again.
std::string KeepInode(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "";
  std::string inode = std::to_string(status.st_ino);
  std::error_code error;
  if (S_ISREG(status.st_mode))
    fs::create_hard_link(path, Root() / "inodes" / inode, error);
  return inode;
}

void NoteFlushed(int fd, const fs::path& path) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  // Closing a second descriptor of SQLite's file costs it only a lock that it
  // does not need.
  std::ofstream draft(Root() / "draft", std::ios::binary);
  if (fs::is_directory(path)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (const std::string inode = KeepInode(entry); !inode.empty())
        draft << inode << " " << entry.path().filename().string() << "\n";
    }
  } else {
    draft << std::ifstream("/proc/self/fd/" + std::to_string(fd),
                           std::ios::binary)
                 .rdbuf();
  }
  draft.close();
  if (const std::string inode = KeepInode(path); !inode.empty())
    fs::rename(Root() / "draft", Root() / "flushed" / inode);
}

int Flush(int fd) {
  const fs::path path = PathOf(fd);
  if (path.empty()) return 0;
  if (const int error = NextFault()) {
    errno = error;
    return -1;
  }
  NoteFlushed(fd, path);
  return 0;
}

ssize_t Write(int fd, const void* data, size_t size, off_t offset) {
  static const auto kWrite =
      reinterpret_cast<decltype(&pwrite)>(dlsym(RTLD_NEXT, "pwrite"));
  const int error = PathOf(fd).empty() ? 0 : NextFault();
  if (error == 0) return kWrite(fd, data, size, offset);
  kWrite(fd, data, size / 2, offset);
  errno = error;
  return -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
int fsync(int fd) { return Flush(fd); }
int fdatasync(int fd) { return Flush(fd); }
ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  return Write(fd, data, size, offset);
}
ssize_t pwrite64(int fd, const void* data, size_t size, off64_t offset) {
  return Write(fd, data, size, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
