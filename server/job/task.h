#ifndef REMUL_SERVER_JOB_TASK_H_
#define REMUL_SERVER_JOB_TASK_H_

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "common/layout.h"
#include "server/core/gemm_desc.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// What a layout is laid over: the first of these that is set.
struct Source {
  std::shared_ptr<StoredTensor> tensor;
  // Pinned.
  std::shared_ptr<std::byte> host;
  // A message's, which the builder copies.
  std::string_view bytes;
};

// A layout that has been checked against its source.
struct View {
  Layout layout;
  Source source;
};

// A checked product, and what its layouts are laid over.
struct GemmTask {
  // A copy that makes an operand, in a tensor that has no memory yet.
  struct Gather {
    View from;
    View to;
  };

  GemmDesc desc;
  Source a;
  Source b;
  Source c;
  Source bias;
  Source scale_a;
  Source scale_b;
  std::vector<Gather> gathers;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_TASK_H_
