#ifndef REMUL_CLIENT_CPP_PARALLEL_H_
#define REMUL_CLIENT_CPP_PARALLEL_H_

#include <thread>
#include <vector>

namespace remul::internal {

// Runs `task(0)` to `task(count - 1)` at once, the first on this thread. For
// work of a millisecond or more, beside which starting a thread is cheap.
template <typename Task>
void InParallel(int count, const Task& task) {
  std::vector<std::jthread> threads;
  for (int i = 1; i < count; ++i) threads.emplace_back([&task, i] { task(i); });
  task(0);
}

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_PARALLEL_H_
