#ifndef REMUL_SERVER_DISK_RECORD_H_
#define REMUL_SERVER_DISK_RECORD_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "server/disk/checksum.h"
#include "server/disk/parts.h"
#include "server/disk/safetensors.h"
#include "server/disk/sqlite.h"

namespace remul::server {

// What the manifest says of one name. A list of parts goes with it. Its kind
// alone gives meaning to the description and to the tensors in the parts.
struct Record {
  // Of all that follows but `id` and `checksum`.
  int64_t ComputeChecksum() const;

  std::string tenant;
  std::string name;
  std::string kind;
  int64_t generation = 0;
  // Microseconds since 1970; 0 is never.
  int64_t expires_us = 0;
  // The index of the device that held it.
  int64_t device = 0;
  std::string description;

  // The folder sets these.
  int64_t parts_checksum = 0;
  int64_t id = 0;
  int64_t checksum = 0;
};

// Record::parts_checksum, after one more part.
int64_t ChainChecksum(int64_t before, int64_t part);

// Reads the parts of a record from first to last. What it has given is to be
// trusted only once NextPart has returned false. Every error is DATA_LOSS, and
// names the file.
class RecordReader {
 public:
  // `parts` has the columns bytes, checksum, file and data.
  RecordReader(const PartStore& store, Database::Rows parts,
               int64_t parts_checksum)
      : store_(store),
        parts_(std::move(parts)),
        parts_checksum_(parts_checksum) {}

  // Checks the present part, reading what is left of it, and goes to the first
  // element of the next.
  absl::StatusOr<bool> NextPart();
  // The same, but reads and checks nothing more. For a first look by a reader
  // of its own, whose errors alone are to be trusted.
  absl::StatusOr<bool> SkimToNextPart() {
    in_part_ = false;
    chained_ = parts_checksum_;
    return NextPart();
  }
  bool in_part() const { return in_part_; }
  // The present part's tensors.
  absl::StatusOr<std::vector<Safetensors::Entry>> Tensors() const;
  // Its bytes that have yet to be read.
  int64_t left() const { return size_ - offset_; }
  absl::Status Read(std::span<char> bytes);
  absl::Status Skip(int64_t bytes);

  // Blames the present part.
  absl::Status Damaged(std::string_view why) const;

 private:
  absl::Status OpenPart();

  const PartStore& store_;
  Database::Rows parts_;
  const int64_t parts_checksum_;
  int64_t chained_ = 0;

  bool in_part_ = false;
  int64_t file_ = 0;
  UniqueFd fd_;
  std::string_view data_;
  int64_t size_ = 0;
  int64_t offset_ = 0;
  std::string header_;
  Checksum checksum_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DISK_RECORD_H_
