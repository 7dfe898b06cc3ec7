#include "server/backend/cpu/row_kernels.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "common/layout.h"
#include "server/backend/cpu/convert.h"
#include "server/backend/row_formula.h"

namespace remul::server {
namespace {

std::byte* At(const RowOperand& operand, int64_t row, int64_t col = 0) {
  return operand.data + (row * operand.pitch + col) * SizeOf(operand.dtype);
}

// For a RowReduction.
struct Row {
  template <typename Term>
  float Sum(Term term) const {
    double sum = 0;
    for (const float value : x) sum += term(value);
    return static_cast<float>(sum);
  }
  float Max() const { return *std::max_element(x.begin(), x.end()); }

  std::span<const float> x;
};

// `x` and `y` have room for a padded row.
void Act(const RowAction& action, int64_t row, int64_t width, float* x,
         float* y) {
  const RowOperand& operand = action.operand;
  if (ReadsOperand(action.code)) {
    if (operand.data == nullptr) {
      std::fill_n(y, width, action.number);
    } else {
      LoadRun({operand.dtype, width, action.repeats ? 0 : 1},
              At(operand, action.ids != nullptr ? action.ids[row] : row), y);
    }
    Calculate(action.code, x, y, width);
  } else if (Reduces(action.code)) {
    RowReduction(action, width, Row{{x, x + width}}).Apply(x, width);
  } else if (action.code == RowAction::Code::kApply) {
    Apply(action.function, x, width);
  } else if (action.code == RowAction::Code::kRound) {
    StoreRun({operand.dtype, width}, x, reinterpret_cast<std::byte*>(y));
    LoadRun({operand.dtype, width}, reinterpret_cast<std::byte*>(y), x);
  } else {
    StoreRun({operand.dtype,
              action.pads ? RoundUp(width, RowPass::kPadding) : width},
             x, At(operand, row));
  }
}

// Packs `rows` rows of one head, from row `first` on, into `to`.
void LoadHead(const RowOperand& operand, int64_t first, int rows, int64_t col,
              int width, std::vector<float>& to) {
  to.resize(int64_t{rows} * width);
  for (int64_t i = 0; i < rows; ++i)
    LoadRun({operand.dtype, width}, At(operand, first + i, col),
            &to[i * width]);
}

}  // namespace

void HostMapRows(const RowPass& pass) {
  std::vector<float> x(RoundUp(pass.width, RowPass::kPadding));
  std::vector<float> y(x.size());
  for (int64_t row = 0; row < pass.rows; ++row) {
    for (const RowAction& action : std::span(pass.actions, pass.count))
      Act(action, row, pass.width, x.data(), y.data());
  }
}

void HostAttend(const Attention& attention) {
  const int width = attention.head_width;
  std::vector<float> q;
  std::vector<float> k;
  std::vector<float> v;
  std::vector<float> scores;
  for (const QueryTile& tile :
       std::span(attention.tiles, attention.tile_count)) {
    if (tile.length == 0) continue;
    const int rows = std::min(QueryTile::kRows, tile.length - tile.first);
    const int keys = attention.causal ? tile.first + rows : tile.length;
    scores.resize(int64_t{rows} * keys);
    for (int64_t head = 0; head < attention.heads; ++head) {
      const int64_t col = head * width;
      LoadHead(attention.q, tile.begin + tile.first, rows, col, width, q);
      LoadHead(attention.k, tile.begin, keys, col, width, k);
      LoadHead(attention.v, tile.begin, keys, col, width, v);
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, keys, width,
                  1 / std::sqrt(static_cast<float>(width)), q.data(), width,
                  k.data(), width, 0, scores.data(), keys);
      for (int i = 0; i < rows; ++i) {
        float* const x = &scores[int64_t{i} * keys];
        const int seen = attention.causal ? tile.first + i + 1 : keys;
        RowReduction({RowAction::Code::kSoftmax}, seen, Row{{x, x + seen}})
            .Apply(x, seen);
        std::fill(x + seen, x + keys, 0);
      }
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, width, keys,
                  1, scores.data(), keys, v.data(), width, 0, q.data(), width);
      for (int64_t i = 0; i < rows; ++i) {
        StoreRun({attention.out.dtype, width}, &q[i * width],
                 At(attention.out, tile.begin + tile.first + i, col));
      }
    }
  }
}

void HostPool(const Pooling& pooling) {
  const ElementRun run{pooling.x.dtype, pooling.width};
  std::vector<float> x(pooling.width);
  std::vector<double> sums;
  for (int64_t sequence = 0; sequence < pooling.sequences; ++sequence) {
    int begin = pooling.starts[sequence];
    int end = pooling.starts[sequence + 1];
    if (begin == end) continue;
    if (pooling.kind == Pooling::Kind::kFirst) end = begin + 1;
    if (pooling.kind == Pooling::Kind::kLast) begin = end - 1;
    sums.assign(x.size(), -0.0);
    for (int row = begin; row < end; ++row) {
      LoadRun(run, At(pooling.x, row), x.data());
      for (size_t i = 0; i < x.size(); ++i) sums[i] += x[i];
    }
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = static_cast<float>(sums[i] / (end - begin));
    StoreRun(run, x.data(), At(pooling.out, sequence));
  }
}

}  // namespace remul::server
