#include "client/blas/dispatch.h"

#include <dlfcn.h>
#include <strings.h>
#include <sys/auxv.h>

#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace remul::blas {
namespace {

constexpr double kNever = __builtin_inf();
// Smaller calls could not pay for asking.
constexpr double kDefaultFlops = 1e9;
constexpr const char* kSpace = " \t\r\n";
constexpr const char* kNames[] = {"gemm",  "symm",  "hemm", "syrk", "herk",
                                  "syr2k", "her2k", "trmm", "trsm"};

Policy policy{kDefaultFlops, /*weigh=*/true};
bool logging = false;
// Of the client part. It is made early, as the program may change its folder.
char client_path[PATH_MAX + 32];

void ReadLeastFlops(const char* text) {
  char* end = nullptr;
  const double flops = std::strtod(text, &end);
  if (end != text && end[std::strspn(end, kSpace)] == '\0' && flops >= 0) {
    policy = {flops, /*weigh=*/false};
  } else {
    std::fputs(
        "remul: REMUL_BLAS_MIN_FLOPS is ignored; it must be a number, zero or "
        "more, such as 0 or 1e10\n",
        stderr);
  }
}

void ReadLog(const char* text) {
  text += std::strspn(text, kSpace);
  const size_t length = std::strcspn(text, kSpace);
  const auto is_one_of = [&](std::initializer_list<const char*> words) {
    bool found = false;
    for (const char* word : words) {
      found |=
          std::strlen(word) == length && strncasecmp(text, word, length) == 0;
    }
    return found;
  };
  logging = is_one_of({"1", "true", "yes", "on"});
  if (!logging && !is_one_of({"", "0", "false", "no", "off"}))
    std::fputs("remul: REMUL_BLAS_LOG is ignored; it must be 0 or 1\n", stderr);
}

__attribute__((constructor)) void Configure() {
  Dl_info self;
  if (dladdr(client_path, &self) != 0 &&
      realpath(self.dli_fname, client_path) != nullptr) {
    std::snprintf(std::strrchr(client_path, '/'), 32,
                  "/libremul_blas_client.so");
  }
  const char* const least = std::getenv("REMUL_BLAS_MIN_FLOPS");
  if (least != nullptr && *least != '\0') ReadLeastFlops(least);
  if (const char* log = std::getenv("REMUL_BLAS_LOG")) ReadLog(log);
  dispatch_flops = logging ? 0 : policy.least_flops;
  // A daemon that inherits the preload would wait for itself.
  if (std::strcmp(program_invocation_short_name, "remuld") == 0)
    dispatch_flops = kNever;
}

// One that GCC has linked statically shows only by the dlopen that it gives the
// program.
bool HasSanitizer() {
  if (dlsym(RTLD_DEFAULT, "__sanitizer_get_allocated_size") != nullptr)
    return true;
  Dl_info program;
  Dl_info opener;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return dladdr(reinterpret_cast<void*>(getauxval(AT_PHDR)), &program) != 0 &&
         dladdr(dlsym(RTLD_DEFAULT, "dlopen"), &opener) != 0 &&
         program.dli_fbase == opener.dli_fbase;
}

// Null if the client part cannot be loaded.
auto* LoadOffload() {
  using Offload = decltype(&RemulBlasOffload);
  static std::atomic<Offload> loaded = nullptr;
  if (loaded != nullptr) return loaded.load();
  // It sees its own gRPC, protobuf and Abseil first, and the program sees none.
  // A sanitizer would end the program for loading it so.
  const bool sanitized = HasSanitizer();
  void* library =
      sanitized ? nullptr
                : dlopen(client_path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (library != nullptr) {
    loaded = reinterpret_cast<Offload>(dlsym(library, "RemulBlasOffload"));
  } else if (dispatch_flops.exchange(kNever) != kNever) {
    std::fprintf(
        stderr, "remul: using the program's own BLAS: %s\n",
        sanitized ? "the program is built with a sanitizer" : dlerror());
  }
  return loaded.load();
}

// What keeps a call on the host whatever the server's speed, or null.
const char* Objection(const Call& call, const OwnBlas& own) {
  const auto fits = [](const Factor& factor, int64_t rows, int64_t columns) {
    return factor.op != Op::kUnknown &&
           factor.ld >= (factor.op == Op::kNone ? columns : rows);
  };
  // The program's BLAS reports it in its own way.
  if (call.m < 0 || call.n < 0 || call.k < 0 || call.ldc < call.n ||
      !fits(call.a, call.m, call.k) || !fits(call.b, call.k, call.n) ||
      call.side == Side::kUnknown || call.triangle == Triangle::kUnknown ||
      call.diagonal == Diagonal::kUnknown)
    return "stayed: an argument is bad";
  // A and B may then not be read.
  if (call.flops() == 0 || call.alpha == 0.0)
    return "stayed: there is nothing to multiply";
  if (own.gemm == nullptr) return "stayed: the program's BLAS has no gemm";
  return nullptr;
}

void Log(const Call& call, const char* text) {
  if (!logging) return;
  std::fprintf(
      stderr, "remul: %c%s %" PRId64 " x %" PRId64 " x %" PRId64 " %s\n",
      "sdcz"[static_cast<int>(call.type)],
      kNames[static_cast<int>(call.routine)], call.m, call.n, call.k, text);
}

// A program may make millions, so only the 1st, 10th, 100th ... of each routine
// get a line.
void LogSmall(const Call& call) {
  static constinit std::atomic<int64_t> counts[std::size(kNames)][4] = {};
  const int64_t count =
      ++counts[static_cast<int>(call.routine)][static_cast<int>(call.type)];
  int64_t rest = count;
  while (rest % 10 == 0) rest /= 10;
  if (rest != 1) return;
  char text[128];
  std::snprintf(text, sizeof(text),
                "stayed: it has under %g operations (%" PRId64 " such so far)",
                policy.least_flops, count);
  Log(call, text);
}

}  // namespace

constinit std::atomic<double> dispatch_flops = kDefaultFlops;

void Dispatch(const Call& call, const OwnBlas& own,
              void (*run_own)(const void*), const void* context) {
  // The program's BLAS may call one of our routines from another.
  static thread_local bool inside = false;
  if (inside) return run_own(context);
  if (call.flops() < policy.least_flops) {
    LogSmall(call);
    return run_own(context);
  }
  if (const char* objection = Objection(call, own)) {
    Log(call, objection);
    // A program's handler of bad arguments need not return.
    return run_own(context);
  }
  inside = true;
  const int saved_errno = errno;
  Outcome outcome;
  if (auto* const offload = LoadOffload()) {
    offload(&call, &own, &policy, &outcome);
    Log(call, outcome.text);
  }
  errno = saved_errno;
  if (!outcome.done) run_own(context);
  inside = false;
}

}  // namespace remul::blas
