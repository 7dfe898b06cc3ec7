#include "server/program/arena.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace remul::server {
namespace {

// Keeps each buffer on a cache line, whatever the number of rows.
constexpr int64_t kRowAlignment = 128;

using Locations = absl::InlinedVector<Location, 4>;

struct Operands {
  Locations operator()(const instruction::Matmul& matmul) const {
    return {matmul.x, matmul.out};
  }
  Locations operator()(const instruction::MapRows& map) const {
    Locations all;
    for (const auto& action : map.actions) all.push_back(action.operand);
    return all;
  }
  Locations operator()(const instruction::Attend& attend) const {
    return {attend.q, attend.k, attend.v, attend.out};
  }
  Locations operator()(const instruction::Pool& pool) const {
    return {pool.x, pool.out};
  }
};

// Hands out the first range that is free.
class Ranges {
 public:
  int64_t Take(int64_t size) {
    int64_t start = 0;
    for (const auto& [begin, end] : taken_) {
      if (begin - start >= size) break;
      start = end;
    }
    taken_.emplace(start, start + size);
    extent_ = std::max(extent_, start + size);
    return start;
  }
  void Give(int64_t start) { taken_.erase(start); }
  int64_t extent() const { return extent_; }

 private:
  // Ends by beginnings.
  std::map<int64_t, int64_t> taken_;
  int64_t extent_ = 0;
};

}  // namespace

void PlanArena(Program& program) {
  // The buffers in use at each moment: the gather, each instruction, the
  // scatter.
  std::vector<Locations> moments(1);
  for (const Program::Port& input : program.inputs)
    moments.back().push_back(input.location);
  for (const Instruction& instruction : program.instructions)
    moments.push_back(std::visit(Operands(), instruction.kind));
  moments.emplace_back();
  for (const Program::Port& output : program.outputs)
    moments.back().push_back(output.location);

  std::vector<int> uses(program.buffers.size());
  for (Locations& moment : moments) {
    moment.erase(
        std::remove_if(moment.begin(), moment.end(),
                       [&](const Location& location) {
                         return !location.exists() ||
                                !program.buffers[location.buffer].in_arena();
                       }),
        moment.end());
    for (const Location& location : moment) ++uses[location.buffer];
  }
  std::array<Ranges, 2> areas;
  std::vector<bool> placed(program.buffers.size());
  for (const Locations& moment : moments) {
    for (const Location& location : moment) {
      if (placed[location.buffer]) continue;
      placed[location.buffer] = true;
      Buffer& buffer = program.buffers[location.buffer];
      buffer.start = areas[static_cast<int>(buffer.area)].Take(
          RoundUp(buffer.row_bytes, kRowAlignment));
    }
    for (const Location& location : moment) {
      const Buffer& buffer = program.buffers[location.buffer];
      if (--uses[location.buffer] == 0)
        areas[static_cast<int>(buffer.area)].Give(buffer.start);
    }
  }
  program.row_bytes = areas[static_cast<int>(Buffer::Area::kRows)].extent();
  program.sequence_bytes =
      areas[static_cast<int>(Buffer::Area::kSequences)].extent();
}

}  // namespace remul::server
