#ifndef REMUL_SERVER_STORE_DROP_OBSERVER_H_
#define REMUL_SERVER_STORE_DROP_OBSERVER_H_

#include <functional>

namespace remul::server {

// Hears that a handle or a name is about to stop meaning `source`, which is the
// address of a stored tensor or of a region's memory.
using DropObserver = std::function<void(const void* source)>;

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_DROP_OBSERVER_H_
