#ifndef REMUL_SERVER_PROGRAM_CONSTANTS_H_
#define REMUL_SERVER_PROGRAM_CONSTANTS_H_

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/program/graph.h"
#include "server/program/program.h"

namespace remul::server {

// Gives a program's instructions their constants: where they are stored if that
// suits, and else packed, once for each form in which they are needed.
class ConstantPlacer {
 public:
  struct Weight {
    Location location;
    bool column_major;
  };
  // Some of a product's columns.
  struct Columns {
    int weight;
    std::optional<int> bias;
  };

  // Both references outlive it. `alignment` is the device's.
  ConstantPlacer(const std::vector<Constant>& constants, int64_t alignment,
                 Program& program)
      : constants_(constants), alignment_(alignment), program_(program) {}

  // A size of a product of `dtype`, as the device wants it.
  int64_t Padded(int64_t size, DType dtype) const {
    return RoundUp(size, CeilDiv(alignment_, SizeOf(dtype)));
  }

  // A table for a RowPass, or a row, whose pitch is then 0.
  Location PlaceRows(int constant);
  // These give the parts side by side, padded. Biases are of one type, and
  // there may be none.
  Weight PlaceWeight(std::span<const Columns> parts);
  Location PlaceBias(std::span<const Columns> parts);

 private:
  enum class Form : uint8_t { kRows, kWeight, kBias };

  int64_t WidthOf(const Columns& part) const {
    return constants_[part.weight].layout.shape()[1];
  }
  Location InPlace(int constant, int64_t pitch);
  // Reserves room, for which the caller adds parts, unless the same form and
  // key have
  // been given before: then the second result is null.
  std::pair<Location, Program::Packed*> Pack(Form form,
                                             std::vector<int64_t> key,
                                             DType dtype, int64_t rows,
                                             int64_t pitch);
  int AddBuffer(Buffer::Area area, int64_t index);

  const std::vector<Constant>& constants_;
  const int64_t alignment_;
  Program& program_;
  absl::flat_hash_map<int, int> stored_buffers_;
  // By index in Program::packed.
  std::vector<int> packed_buffers_;
  absl::flat_hash_map<std::pair<Form, std::vector<int64_t>>, Location> packed_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_PROGRAM_CONSTANTS_H_
