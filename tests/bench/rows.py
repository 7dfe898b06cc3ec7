"""Every benchmark row, under the question that it answers.

Rows are measured in this order, and neighbours share a daemon where their flags are equal.
"""

import itertools
from functools import partial

from remuld import DEVICES

from . import (
    blas,
    crowd,
    index,
    network,
    offload,
    options,
    overload,
    plain,
    pytorch,
    remote,
    restart,
    search,
    shapes,
    sharing,
    small,
    square,
    stored,
    stream,
    sweep,
    text,
)
from .figures import (
    Baseline,
    Figure,
    Kind,
    Row,
    as_fast,
    at_least,
    at_most,
    at_most_plus,
    median_of_turns,
    side,
    under,
    within,
)
from .models import BERT_32, BERT_128, MINILM, MLP
from .shapes import Shape
from .workloads import CHAIN, SMALL_PRODUCT, WIDE_PRODUCT

best, ordinary, reference = (partial(Baseline, kind) for kind in Kind)
turns = partial(side, median_of_turns)

MPS = "PyTorch under MPS, with graphs"
WAYS = crowd.through_remul, crowd.under_mps
GRAPH = "PyTorch, with a graph"
MODELS = {
    MLP: "MLP, four layers of 1024",
    MINILM: "MiniLM-L6, 32 tokens",
    BERT_32: "BERT-base, 32 tokens",
    BERT_128: "BERT-base, 128 tokens",
}
SQUARES = [(dtype, n) for dtype in ("bf16", "f32", "f64") for n in (4096, 8192)]
LANGUAGES = {"cpp": "C++", "python": "Python"}
CAPPED = ("--device-memory", "1GiB")
# Shapes are m, n, k.
CUBE = (8192, 8192, 8192)

# A row is: name, work, remul's side, unit, and baselines with the strongest first.
# fmt: off


def model_rows():
    ours, theirs = (side(way, (*MODELS,), (40, 12)) for way in WAYS)
    for count, factor in ((40, 2.5), (12, 1.2)):
        for model, title in MODELS.items():
            yield Row(f"model-{count}-{model.name}", f"{title}, {count} processes",
                      ours[model.name, count], "calls/s",
                      [best(MPS, theirs[model.name, count], at_least(factor))])
    memory = [*MODELS][-1].name, "memory"
    yield Row("model-memory", "GPU memory, 40 processes with four models", ours[memory], "MiB",
              [best(MPS, theirs[memory], at_most(0.1))])
    for model, title in MODELS.items():
        yield Row(f"model-alone-{model.name}", f"{title}, one caller",
                  turns(crowd.alone_through_remul, model), "us",
                  [best(GRAPH, turns(crowd.alone_in_pytorch, model, pytorch.graphed),
                        at_most_plus(50, "us", factor=1.25))])
    worker, own = side(text.through_remul), side(text.by_transformers)
    yield Row("text-memory", "Host memory of a worker that encodes text with MiniLM-L6",
              worker["memory"], "MiB", [best("Transformers", own, under(150, "MiB"))])
    yield Row("text-calls", f"Its calls to the daemon for a batch of {text.TEXTS} texts",
              worker["calls"], "calls", [reference("The least", side(Figure, 1), at_most(1))])
    ways = side(offload.one_text)
    host = best("PyTorch on the caller's cores", ways["host"])
    yield Row("offload-minilm", "MiniLM-L6 in f32, 32 tokens, by `remul.torch.offload`",
              ways["offload"], "us", [host, reference("As a program", ways["program"])])
    yield Row("offload-half", "The same, with PyTorch on half of the cores", ways["half"], "us",
              [host, reference("As a program", ways["program"])])


def crowd_rows():
    products = SMALL_PRODUCT, CHAIN, WIDE_PRODUCT
    ours, theirs = (side(way, products, (12,)) for way in WAYS)
    eager, without = side(crowd.without_mps, SMALL_PRODUCT, 12), "PyTorch without MPS"
    yield Row("crowd-small", "1 x 4096 x 4096, 12 processes", ours["small", 12], "calls/s",
              [best(MPS, theirs["small", 12], at_least(1.2)),
               ordinary(without, eager["small", 12], at_least(10))])
    yield Row("crowd-memory", "Their GPU memory", ours["small", "memory"], "MiB",
              [best(MPS, theirs["small", "memory"]),
               ordinary(without, eager["small", "memory"], at_most(0.25))])
    yield Row("crowd-chain", "A chain of eight 1 x 4096 x 4096, 12 processes", ours["chain", 12],
              "calls/s", [best(MPS, theirs["chain", 12], at_least(3))])
    yield Row("crowd-wide", "1 x 28672 x 8192, 12 processes", ours["wide", 12], "calls/s",
              [best(MPS, theirs["wide", 12])])
    yield Row("crowd-no-merge", "1 x 4096 x 4096, 12 processes, `--no-merge`",
              turns(crowd.turns_through_remul, SMALL_PRODUCT, 12, "--no-merge"), "calls/s",
              [best(MPS, theirs["small", 12]), ordinary(without, eager["small", 12])])


def small_rows():
    one, batch = side(small.bare_cuda, 1), side(small.bare_cuda, 256)
    in_pytorch = partial(turns, crowd.alone_in_pytorch, SMALL_PRODUCT)
    yield Row("small-local", "1 x 4096 x 4096, one C++ caller",
              turns(small.one_cpp_caller, "local"), "us",
              [best("CUDA, with a graph or mapped memory", one["best"]),
               ordinary("CUDA, with copies", one["plain"], at_most(1.5))])
    yield Row("small-python", "1 x 4096 x 4096, one Python caller",
              turns(crowd.alone_through_remul, SMALL_PRODUCT), "us",
              [best(GRAPH, in_pytorch(pytorch.graphed)),
               ordinary("PyTorch, plain", in_pytorch(pytorch.plain), at_most(1.5))])
    for name, clients, count in (("in-flight", "one C++ client", 1),
                                 ("four-clients", "four C++ clients", 4)):
        yield Row(f"small-{name}", f"1 x 4096 x 4096, 256 in flight from {clients}",
                  turns(small.in_flight, count, 256), "calls/s",
                  [best("CUDA, one product of 256 rows", batch["best rate"]),
                   ordinary("CUDA, with copies", one["plain rate"], at_least(5))])


def square_rows():
    def xt(dtype, n, factor):
        return ordinary("cuBLASXt", side(square.cublasxt, dtype, n), as_fast(factor))

    def panels(dtype, n):
        return best("CUDA, overlapped panels", side(square.panels, dtype, n))

    for dtype, n in SQUARES:
        yield Row(f"square-shared-{dtype}-{n}", f"Square {dtype} {n}, arrays from `empty()`",
                  turns(square.shared, dtype, n), "ms",
                  [panels(dtype, n),
                   ordinary("PyTorch, pinned", side(pytorch.square_pinned, dtype, n),
                            as_fast(1.25)),
                   *[xt(dtype, n, 1.4)] * (dtype != "bf16")])
    for dtype, n in SQUARES:
        yield Row(f"square-plain-{dtype}-{n}", f"Square {dtype} {n}, plain arrays",
                  turns(square.plain, dtype, n), "ms",
                  [best("PyTorch, staged", side(pytorch.square_staged, dtype, n)),
                   ordinary("PyTorch, plain", side(pytorch.square_plain, dtype, n), as_fast(3))])
    yield Row("square-capped", "Square f32 16384 within 1 GiB of device memory",
              turns(square.shared, "f32", 16384, *CAPPED), "ms",
              [panels("f32", 16384), xt("f32", 16384, 1)])


def stored_rows():
    for dtype, title in (("bf16", "bf16"), ("int8", "int8 to int32"), ("fp8", "fp8 to bf16")):
        both = side(stored.beside, "cublaslt", dtype, *CUBE)
        yield Row(f"stored-{dtype}", f"{title} 8192", both["remul"], "us",
                  [best("cuBLASLt", both["baseline"], as_fast(0.95))])
    for axis, shape in (("n", (2048, 50257, 768)), ("k", (4096, 4096, 4095))):
        in_pytorch = partial(side, pytorch.on_device, "bf16", *shape)
        yield Row(f"stored-odd-{axis}", "bf16 {} x {} x {}".format(*shape),
                  side(stored.beside, "none", "bf16", *shape)["remul"], "us",
                  [best("PyTorch, padded by hand", in_pytorch(8)),
                   ordinary("PyTorch, on the device", in_pytorch(), as_fast(3))])


def sweep_rows():
    both, on_device = side(sweep.whole), partial(best, "PyTorch, on the device")
    for name, (title, count) in shapes.FAMILIES.items():
        yield Row(f"sweep-{name}", f"{title}: {count} shapes", both["remul", name], "us",
                  [on_device(both["pytorch", name], as_fast(0.97))])
    yield Row("sweep-worst", "The worst shape", both["remul", "worst"], "us",
              [on_device(both["pytorch", "worst"], as_fast(0.85))])


def shape_rows():
    named = {
        "tiny-f64": (Shape("f64", 3, 3, 3, 1_000_000), 30),
        "tiny-f32": (Shape("f32", 4, 4, 4, 100_000), 4),
        "tiny-f16": (Shape("f16", 17, 17, 17, 20_000), 0.85),
        "vector": (Shape("f32", 16384, 1, 16384), 0.85),
        "deep": (Shape("f32", 64, 64, 4_000_000, layout="TN"), 0.85),
        "f32": (Shape("f32", *CUBE), 0.97),
        "nearest": (Shape("f16", 2_000_000, 1024, 128, layout="NT", top_k=1), 1.5),
        "top1000": (Shape("f16", 32, 2_000_000, 768, layout="NT", top_k=1000), 1.2),
    }
    both = side(sweep.beside_pytorch, *(shape for shape, _ in named.values()))
    for name, (shape, factor) in named.items():
        yield Row(f"shape-{name}", str(shape), both["remul", shape], "us",
                  [best("PyTorch, on the device", both["pytorch", shape], as_fast(factor))])
    plans = side(sweep.tuned)
    yield Row("tuned", "The shapes whose plan tuning changes", plans["tuned"], "us",
              [reference("First plan", plans["first"], as_fast(1))])


def option_rows():
    cube, cublas = Shape("f32", *CUBE), "PyTorch, in f32 on the device"
    both = side(options.stored, (("precision", "emulated"),), cube)
    yield Row("emulated-stored", "Emulated f32 8192, stored", both["remul", cube], "us",
              [best(cublas, both["pytorch", cube], as_fast(3))])
    yield Row("emulated-shared", "Emulated f32 8192, arrays from `empty()`",
              turns(options.emulated_from_host, 8192), "ms",
              [ordinary("PyTorch, pinned", side(pytorch.square_pinned, "f32", 8192), as_fast(2))])
    errors = side(options.emulated_errors, 8192)
    for number, name in enumerate(options.DATA, 1):
        yield Row(f"emulated-error-{number}", f"Its worst error, {name}", errors["remul", name],
                  "ppb", [reference(cublas, errors["pytorch", name], at_most(1))])
    fixed = {"square": Shape("bf16", 4096, 4096, 4096), "row": Shape("bf16", 1, 4096, 4096),
             "large": Shape("bf16", *CUBE), "f32": Shape("f32", 4096, 4096, 4096, layout="NT"),
             "row-transposed": Shape("bf16", 1, 4096, 4096, layout="NT")}
    both = side(options.stored, (("deterministic", True),), *fixed.values())
    for name, shape in fixed.items():
        yield Row(f"deterministic-{name}", f"Deterministic {shape}", both["remul", shape], "us",
                  [best("PyTorch, on the device", both["pytorch", shape], as_fast(0.7))])
    both = side(options.experts, 64, 2048, 1408, 8, 64)
    yield Row("experts", "64 experts of 2048 x 1408, bf16, 8 to 64 host rows each", both["remul"],
              "us", [best("PyTorch, grouped", both["pytorch"], as_fast(1.3))])


def plain_rows():
    ways = side(plain.squares, (*plain.SIZES,))
    for n in plain.SIZES:
        target = at_most(1.1 if n < 256 else 1)
        yield Row(f"plain-{n}", f"Square f32 {n}", ways["remul", n], "us",
                  [best("PyTorch, staged", ways["staged", n], target),
                   ordinary("PyTorch, plain", ways["pageable", n], target)])


def search_rows():
    million, five, batched = search.Search(1), search.Search(5), "PyTorch, one batched search"
    yield Row("search-top10", "Top 10 of 1,000,000 x 768 f16, 64 queries in one call",
              side(search.many_queries, million, 64), "ms",
              [best(batched, side(search.batched_by_pytorch, million, 64)["time"], as_fast(1))])
    rates = side(search.by_processes, five, 32)
    yield Row("search-crowd", "Top 10 of 5,000,000 x 768 f16, 32 processes", rates[32], "queries/s",
              [best(batched, side(search.batched_by_pytorch, five, 32)["rate"]),
               reference("One of the processes alone", rates[1], at_least(8))])


def index_rows():
    rates, plain = side(index.by_processes, 5), "Without them"
    yield Row("index-crowd", "Top 10 in an index of 5,000,000 x 768 f16, 32 processes",
              rates["dot"], "queries/s",
              [reference("One read of the vectors for all", rates["bound"], at_least(0.75)),
               reference("One of the processes alone", rates["alone"])])
    yield Row("index-tags", "With other tags for each process", rates["tags"], "queries/s",
              [reference(plain, rates["dot"], at_least(0.9))])
    yield Row("index-upserts", "Beside upserts of 1,000 rows a second", rates["upserts"],
              "queries/s", [reference(plain, rates["dot"], at_least(0.9))])
    for metric in ("l2", "cosine"):
        yield Row(f"index-{metric}", f"By `{metric}`", rates[metric], "queries/s",
                  [reference("By `dot`", rates["dot"], at_least(0.91))])
    yield Row("index-int8", "In int8", rates["int8"], "queries/s",
              [reference("In f16", rates["dot"], at_least(1.6))])
    yield Row("index-recall", "The true top 10 that int8 finds", rates["recall"], "%",
              [reference("All", side(Figure, 100))])
    times = side(index.beside_faiss)
    for count, queries in ((1, "1 query"), (64, "64 queries")):
        yield Row(f"cpu-index-{count}", f"Top 10 of 200,000 x 384 f32 on the CPU, {queries}",
                  times["remul", count], "ms",
                  [best("FAISS, a flat index", times["faiss", count], as_fast(1))], needs_gpu=False)
    times = side(index.one_upsert, 1_000_000, 100_000)
    yield Row("cpu-index-upsert", "Replacing one of 1,000,000 rows on the CPU", times[1_000_000],
              "us", [reference("One of 100,000", times[100_000], at_most(1.2))], needs_gpu=False)
    both = side(restart.loading, restart.index)
    yield Row("cpu-index-restart", "Loading an index of 2 GiB at a restart", both["remul"], "GB/s",
              [reference("Reading the files", both["reading"], at_least(0.5))], needs_gpu=False)


def remote_rows():
    yield Row("small-grpc", "1 x 4096 x 4096, one C++ caller", turns(small.one_cpp_caller, "grpc"),
              "us", [best("CUDA on the caller's own GPU", side(small.bare_cuda, 1)["best"]),
                     reference("Empty RPC", side(small.empty_rpc), at_most_plus(100, "us"))])
    dtypes, sizes = ("f32", "bf16"), (256, 1024, 4096, 8192)
    for tls, dtype, n, language in itertools.product((False, True), dtypes, sizes, LANGUAGES):
        bound = at_most(1.3) if n == 8192 else at_most(4) if (dtype, n) == ("f32", 1024) else None
        gain = as_fast(3) if (language, dtype, n) == ("python", "f32", 4096) else None
        yield Row(f"remote-{'tls-' * tls}{language}-{dtype}-{n}",
                  f"Square {dtype} {n}, {LANGUAGES[language]}{', TLS' * tls}",
                  side(remote.squares, dtypes, sizes, tls)[language, dtype, n], "ms",
                  [best("NumPy on the caller's cores, in f32", side(square.by_numpy, "f32", n),
                        None if tls else gain),
                   reference("Bare TCP", side(remote.bare_tcp, dtype, n, language),
                             None if tls else bound)])


def stream_rows():
    for language, ours, share, factor in (("cpp", side(stream.from_cpp), 0.8, 10),
                                          ("python", side(stream.from_python), 0.6, 3)):
        title = LANGUAGES[language]
        for way in ("up", "down"):
            yield Row(f"stream-{language}-{way}", f"1 GiB {way}, {title}", ours[way], "GB/s",
                      [best("Bare TCP", side(stream.bare_tcp, language), at_least(share)),
                       ordinary("Unary echo", side(stream.echo, language), at_least(factor))],
                      needs_gpu=False)
        yield Row(f"stream-{language}-memory", f"The client's extra memory for 1 GiB, {title}",
                  ours["extra"], "MiB",
                  [reference("For 256 MiB", ours["quarter extra"], at_most_plus(48, "MiB"))],
                  needs_gpu=False)
    for language, way in itertools.product(LANGUAGES, ("up", "down")):
        rates = side(stream.under_tls, language)
        yield Row(f"stream-tls-{language}-{way}",
                  f"The slowest size from 4 MiB, {way}, {LANGUAGES[language]}, TLS",
                  rates[way, "lowest"], "GB/s",
                  [reference("1 GiB", rates[way, "all"], at_least(0.5))], needs_gpu=False)


def network_rows():
    for tls in (False, True):
        both = side(network.tall_on_shaped_link, tls)
        yield Row(f"network-tall{'-tls' * tls}",
                  f"f32 {network.TALL} x 256 x 256, B stored, at 1 Gbit/s{', TLS' * tls}",
                  both["product"], "GB/s",
                  [reference("Its upload alone", both["upload"], at_least(0.85))], needs_gpu=False)
    least = partial(reference, "The least", side(Figure, 1))
    for language, title in LANGUAGES.items():
        yield Row(f"network-trips-{language}", f"Square f32 1280 at 20 ms, {title}",
                  side(network.square_round_trips, language, 1280), "round trips",
                  [least(at_most(4))], needs_gpu=False)
    yield Row("network-drops", "A `put` after 500 tensors were dropped, at 20 ms",
              side(network.round_trips_after_drops, 500), "round trips", [least(at_most(4))],
              needs_gpu=False)
    each = side(network.lists, 120, 200, 1000)
    for count in (200, 1000):
        yield Row(f"network-list-{count}", f"Each of {count} products of 128 x 128 at 20 ms",
                  each[count], "us", [reference("Each of 120", each[120], at_most(1.1))],
                  needs_gpu=False)


def blas_rows():
    def nvblas(program):
        return best("NVBLAS", side(blas.with_nvblas, program))

    yield Row("blas-large", "Unchanged NumPy, f64 8192", side(blas.large, 8192, True), "ms",
              [best("Rewritten for PyTorch, staged", side(pytorch.square_staged, "f64", 8192)),
               nvblas(blas.square_program(8192)),
               ordinary("Its own BLAS", side(blas.large, 8192, False), as_fast(8))])
    for n in (4, 32):
        both = side(blas.small, n)
        yield Row(f"blas-small-{n}", f"Unchanged NumPy, f64 {n}", both["preloaded"], "ns",
                  [best("Its own BLAS", both["own"], at_most(1.05))], needs_gpu=False)
    for name, title, target in (
            ("gram", "`X.T @ X`", as_fast(8)),
            ("cov", "`np.cov`", as_fast(1.5)),
            ("ridge", "scikit-learn's Ridge", as_fast(1.5)),
            ("pca", "scikit-learn's PCA by `covariance_eigh`", None)):
        yield Row(f"blas-{name}", f"Unchanged {title}, f32 100,000 x 4096",
                  side(blas.analysis, name, True), "ms",
                  [nvblas(blas.analysis_program(name)),
                   ordinary("Its own BLAS", side(blas.analysis, name, False), target),
                   *[reference("NumPy's own part", side(blas.mirroring))] * (name == "gram")])
    for name, title in ("kmeans", "KMeans"), ("mlp", "MLP"):
        both = side(blas.in_turns, name)
        yield Row(f"blas-{name}", f"Unchanged scikit-learn's {title}, f32 100,000 x 4096",
                  both["preloaded"], "ms", [best("Its own BLAS", both["own"], at_most(1.05))])


def sharing_rows():
    yield Row("sharing-pinning", "1 x 4096 x 4096, worst wait while 4 GiB is pinned and freed",
              side(small.worst_wait_beside_region, 4 << 30), "ms",
              [reference("Undisturbed", side(small.worst_wait_alone), under(10, "ms"))])

    def beside(name, title, work, *hog, on_gpu=True):
        """`work` is the small calls' type, shape and rate."""
        devices = DEVICES if on_gpu else "cpu"
        return Row(f"sharing-{name}", f"{work[1].replace('x', ' x ')}{title}",
                   side(sharing.beside, devices, work, *hog), "ms",
                   [reference("Alone", side(sharing.alone, devices, work), under(10, "ms"))],
                   needs_gpu=on_gpu)

    yield beside("large", ", p99 beside f32 16384 products", ("bf16", "1x4096x4096", 1000),
                 sharing.large_products, 16384)
    for name, title, hog in (
            ("search", "top 10 of 1000 x 200,000 x 3", sharing.narrow_search),
            ("ascending", "top 1000 of 32 x 2,000,000 ascending scores", sharing.ascending_scores),
            ("tiny", "batches of 4,000,000 3 x 3 matrices", sharing.tiny_matrices),
            ("appends", "appends and drops", sharing.appends_and_drops)):
        yield beside(name, f", p99 beside {title}", ("f32", "8x8x8", 1000), hog)
    for light, heavy in ((4096, 4096), (6144, 3072)):
        shares = side(sharing.shares, light, heavy)
        yield Row(f"sharing-weights-{light}-{heavy}", f"Device time of weight 3, f32 {heavy}",
                  shares["heavy"], "%",
                  [reference(f"Weight 1, f32 {light}", shares["light"], within(0.1, 3))])
    yield beside("cpu", " on the CPU, p99 beside f32 4096 products", ("f32", "32x256x256", 400),
                 sharing.large_products, 4096, on_gpu=False)


def overload_rows():
    lanes, peak = {"local": "local lane", "grpc": "gRPC"}, partial(reference, "At its peak")
    for name, devices, work in (("cpu", "cpu", overload.Search(16, 240_000)),
                                ("gpu", DEVICES, overload.Search(64, 4_000_000))):
        both = side(overload.goodput, devices, work)
        for lane, title in lanes.items():
            yield Row(f"goodput-{name}-{lane}",
                      f"Searches answered in time, {name.upper()}, {title}",
                      both[lane, "flood"], "calls/s", [peak(both[lane, "peak"], at_least(0.8))],
                      needs_gpu=name == "gpu")
    for name, devices, lane, shape, depth in (("gpu", DEVICES, "local", "512x8192x8192", 32),
                                              ("cpu", "cpu", "local", "1x8192x8192", 64),
                                              ("cpu", "cpu", "grpc", "1x8192x8192", 64)):
        both = side(overload.full_queue, devices, lane, shape, depth)
        work = f"f32 {shape.replace('x', ' x ')} without deadlines, {name.upper()}, {lanes[lane]}"
        yield Row(f"overload-{name}-{lane}-rate", work, both["rate"], "calls/s",
                  [peak(both["peak"], at_least(0.8))], needs_gpu=name == "gpu")
        yield Row(f"overload-{name}-{lane}-memory", "The daemon's memory meanwhile", both["memory"],
                  "MiB", [peak(both["memory before"], at_most_plus(32, "MiB"))],
                  needs_gpu=name == "gpu")
    idle = side(overload.idle_percent, 16)
    yield Row("idle", "An idle daemon's share of a core, with 16 open clients", idle[16], "%",
              [reference("No client", idle[0], under(1, "%"))], needs_gpu=False)


def cpu_rows():
    for dtype in ("f32", "f64"):
        both = side(square.on_cpu, dtype, 2048)
        yield Row(f"cpu-{dtype}", f"{dtype} 2048 on the CPU, arrays from `empty()`", both["remul"],
                  "ms", [best("NumPy", side(square.by_numpy, dtype, 2048)),
                         reference("OpenBLAS", both["direct"], as_fast(0.85))], needs_gpu=False)
    both = side(restart.loading)
    yield Row("cpu-restart", "Loading 2 GiB of names at a restart, from the disk", both["remul"],
              "GB/s", [reference("Reading the files", both["reading"], at_least(0.5))],
              needs_gpu=False)


# fmt: on

# docs/performance.md has a table for each group.
GROUPS = {
    "models": [*model_rows()],
    "crowd": [*crowd_rows()],
    "small": [*small_rows()],
    "square": [*square_rows()],
    "stored": [*stored_rows()],
    "sweep": [*sweep_rows()],
    "shapes": [*shape_rows()],
    "options": [*option_rows()],
    "plain": [*plain_rows()],
    "search": [*search_rows(), *index_rows()],
    "remote": [*remote_rows()],
    "streams": [*stream_rows()],
    "network": [*network_rows()],
    "blas": [*blas_rows()],
    "sharing": [*sharing_rows()],
    "overload": [*overload_rows()],
    "cpu": [*cpu_rows()],
}
ROWS = [row for group in GROUPS.values() for row in group]

# The README shows these, each against its strongest baseline.
HEADLINES = [
    *("model-40-minilm", "model-40-bert-32", "model-40-bert-128", "model-40-mlp"),
    *("model-memory", "model-alone-minilm", "text-memory"),
    *("crowd-small", "crowd-chain", "small-python", "small-in-flight", "search-crowd"),
    *("square-plain-f32-8192", "square-shared-f32-8192", "blas-large"),
    *("small-grpc", "remote-python-f32-1024", "remote-python-f32-4096"),
]
