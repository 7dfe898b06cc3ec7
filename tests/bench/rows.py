"""Every benchmark row. Neighbours share a daemon where their flags are equal."""

from functools import partial as bind

from . import blas, crowd, pytorch, search, sharing, small, square, stored, stream
from .figures import NO_TARGET, Row, as_fast, at_least, at_most, at_most_plus, under, within

LANGUAGES = {"cpp": "C++", "python": "Python"}
SIZES = (4096, 8192)
CAPPED = ("--device-memory", "1GiB")
STORED_TYPES = {"bf16": "bf16", "int8": "int8 to int32", "fp8": "fp8 to bf16"}
# Shapes are m, n, k.
CUBE = (8192, 8192, 8192)
ODD = {"n": (2048, 50257, 768), "k": (4096, 4096, 4095)}
TUNED = [*(("bf16", m, 4096, 4096) for m in (1, 16, 512)), ("bf16", *CUBE), ("int8", *CUBE)]
# Devices, lane, shape and queue depth.
OVERLOADS = {
    "gpu": ("cuda", "local", "512x8192x8192", 32),
    "cpu-local": ("cpu", "local", "1x8192x8192", 64),
    "cpu-grpc": ("cpu", "grpc", "1x8192x8192", 64),
}

# Each is: name, work, remul's side, baseline, its side, unit, target.
# fmt: off
ROWS = [
    *(Row(f"square-shared-{dtype}-{n}", f"{dtype} {n}, arrays from empty()",
          bind(square.shared, dtype, n),
          "PyTorch, pinned", bind(pytorch.square_pinned, dtype, n), "ms", as_fast(1.25))
      for dtype in ("bf16", "f32", "f64") for n in SIZES),
    *(Row(f"square-plain-{dtype}-{n}", f"{dtype} {n}, plain arrays",
          bind(square.plain, dtype, n),
          "PyTorch, plain", bind(pytorch.square_plain, dtype, n), "ms", as_fast(3))
      for dtype in ("bf16", "f32", "f64") for n in SIZES),
    *(Row(f"square-xt-{dtype}-{n}", f"{dtype} {n}, arrays from empty()",
          bind(square.shared, dtype, n),
          "cuBLASXt", bind(square.cublasxt, dtype, n), "ms", as_fast(1.4))
      for dtype in ("f32", "f64") for n in SIZES),
    Row("square-capped", "f32 16384 within 1 GiB of device memory",
        bind(square.shared, "f32", 16384, *CAPPED),
        "cuBLASXt", bind(square.cublasxt, "f32", 16384), "ms", as_fast(1)),

    Row("small-local", "Small, one C++ caller, local lane",
        bind(small.one_cpp_caller, "local"),
        "Bare CUDA", small.bare_cuda, "us", at_most(1.5)),
    Row("small-python", "Small, one Python caller, plain array",
        small.one_python_caller,
        "PyTorch, plain", pytorch.small_plain, "us", at_most(1.5)),
    Row("small-grpc", "Small, one C++ caller, gRPC",
        bind(small.one_cpp_caller, "grpc"),
        "Empty RPC", small.empty_rpc, "us", at_most_plus(100, "us")),
    Row("small-in-flight", "Small, 256 in flight from one C++ client",
        bind(small.in_flight, 1, 1, 4, 16, 64, 256),
        "Bare CUDA", small.bare_cuda_rate, "calls/s", at_least(5)),
    Row("small-four-clients", "Small, 256 in flight from four C++ clients",
        bind(small.in_flight, 4, 16, 64, 256),
        "Bare CUDA", small.bare_cuda_rate, "calls/s", at_least(5)),
    Row("small-worst-wait", "Small, worst wait while 4 GiB is registered and freed",
        bind(small.worst_wait_beside_region, 4 << 30),
        "Undisturbed", small.worst_wait_alone, "ms", under(10, "ms")),

    *(Row(f"stream-{language}-{way}", f"1 GiB {way}, {LANGUAGES[language]}",
          bind(stream.rate, language, way),
          "Unary echo", bind(stream.echo, language), "GB/s", at_least(factor), needs_gpu=False)
      for language, factor in (("cpp", 10), ("python", 3)) for way in ("up", "down")),
    *(Row(f"stream-tcp-{way}", f"1 GiB {way}, C++",
          bind(stream.rate, "cpp", way),
          "Bare TCP", stream.bare_tcp, "GB/s", at_least(0.4), needs_gpu=False)
      for way in ("up", "down")),
    *(Row(f"stream-{language}-memory", f"Client's extra memory for 1 GiB, {title}",
          bind(stream.mebibytes, language, "extra_bytes"),
          "For 256 MiB", bind(stream.mebibytes, language, "quarter_extra_bytes"),
          "MiB", at_most_plus(48, "MiB"), needs_gpu=False)
      for language, title in LANGUAGES.items()),

    Row("crowd-rate", "Small, 12 Python processes",
        bind(crowd.ours, "rate", 12),
        "12 PyTorch processes", bind(crowd.theirs, "rate", 12), "calls/s", at_least(10)),
    Row("crowd-memory", "Their GPU memory",
        bind(crowd.ours, "memory", 12),
        "12 PyTorch processes", bind(crowd.theirs, "memory", 12), "MiB", at_most(0.25)),
    Row("crowd-no-merge", "Small, 12 Python processes, --no-merge",
        bind(crowd.ours, "rate", 12, "--no-merge"),
        "12 PyTorch processes", bind(crowd.theirs, "rate", 12), "calls/s", NO_TARGET),

    *(Row(f"stored-{dtype}", f"{title} 8192, all stored",
          bind(stored.ours, "cublaslt", dtype, *CUBE),
          "cuBLASLt", bind(stored.theirs, "cublaslt", dtype, *CUBE), "us", as_fast(0.95))
      for dtype, title in STORED_TYPES.items()),
    *(Row(f"stored-odd-{axis}", f"bf16 {m} x {n} x {k}, all stored",
          bind(stored.ours, "none", "bf16", m, n, k),
          "PyTorch, on the device", bind(pytorch.on_device, "bf16", m, n, k), "us", as_fast(3))
      for axis, (m, n, k) in ODD.items()),
    *(Row(f"tuned-{dtype}-{m}x{n}x{k}", f"{dtype} {m} x {n} x {k}, all stored, tuned",
          bind(stored.tuned, dtype, m, n, k),
          "First plan", bind(stored.untuned, dtype, m, n, k), "us", as_fast(0.97))
      for dtype, m, n, k in TUNED),

    Row("search-top10", "Top 10 of 1,000,000 x 768 f16, 64 queries",
        bind(search.many_queries, 64),
        "PyTorch, on the device", bind(search.many_queries_by_pytorch, 64), "ms", as_fast(1)),
    Row("search-crowd", "Top 10 of 5,000,000 x 768 f16, 32 Python processes",
        bind(search.whole_crowd, 32, 5),
        "One process", bind(search.one_of_crowd, 32, 5), "queries/s", at_least(8)),

    Row("blas-large", "Unchanged NumPy, f64 8192, preloaded",
        bind(blas.large, 8192, True),
        "Its own BLAS", bind(blas.large, 8192, False), "ms", as_fast(8)),
    *(Row(f"blas-small-{n}", f"Unchanged NumPy, f64 {n}, preloaded",
          bind(blas.small, n, True),
          "Its own BLAS", bind(blas.small, n, False), "ns", at_most(1.05), needs_gpu=False)
      for n in (4, 32)),

    Row("sharing-neighbour", "Small, p99 beside another tenant's f32 16384 products",
        bind(sharing.neighbour, "beside", 16384),
        "Alone", bind(sharing.neighbour, "alone", 16384), "ms", under(10, "ms")),
    *(Row(f"sharing-weights-{light}-{heavy}", f"Device time of weight 3, f32 {heavy}",
          bind(sharing.share, "heavy", (light, heavy)),
          f"Weight 1, f32 {light}", bind(sharing.share, "light", (light, heavy)),
          "%", within(0.1, 3))
      for light, heavy in ((4096, 4096), (6144, 3072))),
    *(Row(f"overload-{name}-{what}", f"{title} at 10x overload, f32 {how[2]}, {how[1]} lane",
          bind(sharing.overload, what, *how),
          "At its peak", bind(sharing.overload, before, *how), unit, target, name == "gpu")
      for name, how in OVERLOADS.items()
      for what, title, before, unit, target in (
          ("rate", "Throughput", "peak", "calls/s", at_least(0.8)),
          ("memory", "Daemon's memory", "memory before", "MiB", at_most_plus(32, "MiB")))),
    Row("idle", "An idle daemon's share of a core, with 16 open clients",
        bind(sharing.idle_percent, 16),
        "No client", bind(sharing.idle_percent, 0), "%", under(1, "%"), needs_gpu=False),

    *(Row(f"cpu-{dtype}", f"{dtype} 2048 on the CPU, arrays from empty()",
          bind(square.on_cpu, dtype, 2048),
          "OpenBLAS", bind(square.openblas, dtype, 2048), "ms", as_fast(0.85), needs_gpu=False)
      for dtype in ("f32", "f64")),
]
# fmt: on
