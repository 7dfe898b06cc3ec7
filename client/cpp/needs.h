#ifndef REMUL_CLIENT_CPP_NEEDS_H_
#define REMUL_CLIENT_CPP_NEEDS_H_

#include <optional>

#include "absl/container/inlined_vector.h"
#include "client/cpp/stored.h"
#include "remul/matmul.h"
#include "remul/top_k.h"

namespace remul::internal {

// What decides which daemons can run a call. The operands must outlive it.
struct Needs {
  // From a call's operands and options.
  template <typename... Arguments>
  static Needs Of(const Arguments&... arguments) {
    Needs needs;
    needs.AddAll(arguments...);
    return needs;
  }

  template <typename... Arguments>
  void AddAll(const Arguments&... arguments) {
    (Add(arguments), ...);
  }

  void Add(const RemoteTensor& tensor) {
    tensors.push_back(&StoredView::Of(tensor).stored());
  }
  void Add(const Operand& operand) {
    if (const RemoteTensor* tensor = operand.remote()) Add(*tensor);
  }
  template <typename Argument>
  void Add(const std::optional<Argument>& argument) {
    if (argument) Add(*argument);
  }
  void Add(const OutputOptions& options) { stores |= options.keep; }
  void Add(const MatmulOptions& options) {
    AddAll(options.c, options.bias, options.scale_a, options.scale_b);
    stores |= options.keep || options.save;
  }
  void Add(const GradientOptions& options) {
    if (!options.wanted) return;
    Add(options.c);
    stores |= options.keep;
  }
  void Add(const BackwardOptions& options) { AddAll(options.da, options.db); }
  void Add(const TopKOptions& options) {
    AddAll(options.values, options.indices);
  }

  // Those that it reads, or that its result is to lie beside.
  absl::InlinedVector<const Stored*, 4> tensors;
  // It belongs on the client's home daemon, as it leaves a tensor there.
  bool stores = false;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_NEEDS_H_
