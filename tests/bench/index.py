"""Exact indexes: many processes that search one on a GPU, and single callers on the CPU."""

import contextlib
import functools
import itertools
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import remul

from . import crowd, pytorch
from .figures import Figure, median_figure, median_seconds
from .operands import TOP, WrongResult, check_matches
from .processes import Processes
from .programs import daemon
from .search import BLOCK, WIDTH, Search

CALLERS, ROWS_A_SECOND = 32, 1000
# By name: the metric and the type.
KINDS = {
    "dot": ("dot", np.float16),
    "l2": ("l2", np.float16),
    "cosine": ("cosine", np.float16),
    "int8": ("dot", np.int8),
}
CPU_ROWS, CPU_WIDTH = 200_000, 384


@dataclass(frozen=True)
class Searches:
    """A workload of `crowd`, whose input is a query and its tags. A row's tag is id % CALLERS."""

    name: str
    filtered: bool = False

    def inputs(self, queries):
        return [(query[None], [i] if self.filtered else None) for i, query in enumerate(queries)]

    def caller(self, client):
        index = client.index(self.name)
        return lambda given: index.search(given[0], TOP, given[1])

    def expected(self, corpus, queries):
        """Returns each query's highest scores in f32, and their ids. Distances are negated."""
        torch, wide = pytorch.load(), pytorch.to_gpu(queries).float()
        metric, parts = KINDS[self.name][0], []
        for block in corpus:
            rows = block.float()
            scores, lengths = wide @ rows.T, (wide.norm(dim=1)[:, None], rows.norm(dim=1))
            if metric == "cosine":
                scores = scores / lengths[0] / lengths[1]
            elif metric == "l2":
                scores = 2 * scores - lengths[0] ** 2 - lengths[1] ** 2
            parts.append(scores)
        scores = torch.cat(parts, dim=1)
        if self.filtered:
            tags = torch.arange(scores.shape[1], device=scores.device) % CALLERS
            scores[tags != tags[: len(queries), None]] = -np.inf
        best = (part.cpu().numpy()[:, None] for part in torch.topk(scores, 5 * TOP))
        return list(zip(*best, strict=True))

    def check(self, found, best):
        scores, ids = found
        if self.name != "int8":
            return check_matches((-scores if self.name == "l2" else scores, ids), best, WIDTH)
        if recall(found, best) < 0.7 or not np.allclose(scores, best[0][:, :TOP], rtol=0.01):
            raise WrongResult("the int8 index is further off than its rounding explains")


def recall(found, best):
    return np.isin(found[1], best[1][:, :TOP]).mean()


def store(client, corpus):
    indexes = [client.create_index(name, WIDTH, *kind) for name, kind in KINDS.items()]
    rows = client.empty(tuple(corpus[0].shape), np.float16)
    with ThreadPoolExecutor() as pool:
        for number, block in enumerate(corpus):
            pytorch.to_torch(rows).copy_(block)
            ids = np.arange(len(rows)) + number * len(rows)
            for each in [pool.submit(i.upsert, ids, rows, ids % CALLERS) for i in indexes]:
                each.result()


def bytes_a_second(corpus):
    """The quicker of reading the corpus for a sum, and of copying it."""
    torch = pytorch.load()
    words = torch.cat(corpus).view(torch.float32)
    copy = torch.empty_like(words)

    def seconds(work):
        return median_seconds(lambda: (work(), torch.cuda.synchronize()), 2, 7)[0]

    return words.nbytes / min(seconds(words.sum), seconds(lambda: copy.copy_(words)) / 2)


@contextlib.contextmanager
def upserting(index, first_id):
    """Replaces rows at ROWS_A_SECOND, with each call taking those that are due. Gives a note."""
    ended, begin, counts = threading.Event(), time.monotonic(), []

    def run():
        while not ended.is_set():
            done = sum(counts)
            if due := min(int((time.monotonic() - begin) * ROWS_A_SECOND) - done, 1000):
                ids = first_id + np.arange(done, done + due) % 1000
                index.upsert(ids, np.full((due, WIDTH), 0.001, np.float32))
                counts.append(due)
            else:
                time.sleep(0.2 / ROWS_A_SECOND)

    def note():
        seconds = time.monotonic() - begin
        return f"{sum(counts) / seconds:.0f} rows/s in {len(counts) / seconds:.0f} calls/s"

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield note
        finally:
            ended.set()
        running.result()


def by_processes(blocks):
    """The queries a second of CALLERS processes, by kind of search, and the memory's bound."""
    search, address = Search(blocks), daemon.address()
    corpus, queries = [*search.corpus()], search.queries(CALLERS)
    bandwidth = bytes_a_second(corpus)
    bound = CALLERS * bandwidth / sum(block.nbytes for block in corpus)
    figures = {"bound": Figure(bound, f"{bandwidth / 1e12:.2f} TB/s")}
    workloads = {name: Searches(name) for name in KINDS} | {"tags": Searches("dot", True)}
    expected = {key: each.expected(corpus, queries) for key, each in workloads.items()}
    with remul.connect(address, transport="local") as client, Processes(CALLERS) as processes:
        daemon.store(types.SimpleNamespace(store=functools.partial(store, corpus=corpus)))

        def rate(key, count=CALLERS):
            workload = workloads[key]
            processes.map(crowd.connect, [(address, workload, x) for x in workload.inputs(queries)])
            crowd.turn(processes, workload, expected[key][:count])
            return crowd.rate(processes, workload, expected[key][:count])

        figures |= {key: rate(key) for key in workloads} | {"alone": rate("dot", 1)}
        call = workloads["int8"].caller(client)
        found = map(call, workloads["int8"].inputs(queries))
        share = np.mean([*itertools.starmap(recall, zip(found, expected["int8"], strict=True))])
        figures["recall"] = Figure(100 * share)
        with upserting(client.index("dot"), blocks * BLOCK) as note:
            beside = rate("dot")
            figures["upserts"] = Figure(beside.value, f"{note()}; {beside.note}")
        for name in KINDS:
            client.delete(name)
    return figures


@contextlib.contextmanager
def on_cpu(vectors):
    with remul.connect(daemon.address(devices="cpu"), transport="local") as client:
        index = client.create_index(f"index-{len(vectors)}", vectors.shape[1])
        index.upsert(range(len(vectors)), vectors)
        yield index
        index.delete()


def normal(rows, seed):
    return np.random.default_rng(seed).standard_normal((rows, CPU_WIDTH), np.float32)


def beside_faiss():
    """Milliseconds by side and number of queries. The sides take turns."""
    import faiss

    vectors, flat, times = normal(CPU_ROWS, 0), faiss.IndexFlatIP(CPU_WIDTH), {}
    flat.add(vectors)
    with on_cpu(vectors) as index:
        for count in 1, 64:
            queries = normal(count, 1)
            best = flat.search(queries, 5 * TOP)
            for name, side in [("remul", index), ("faiss", flat)] * 3:
                time.sleep(0.2)  # The other's threads may still spin.
                seconds, found = median_seconds(functools.partial(side.search, queries, TOP), 1, 5)
                check_matches(found, best, CPU_WIDTH)
                times.setdefault((name, count), []).append(Figure(seconds * 1e3))
    return {key: median_figure(figures) for key, figures in times.items()}


@contextlib.contextmanager
def replacing(rows):
    """A turn is 200 upserts, each of another row."""
    ids, row, done = np.random.default_rng(2).permutation(rows), normal(1, 1), itertools.count()

    def turn():
        seconds, _ = median_seconds(lambda: index.upsert(ids[next(done)], row), 20, 200)
        return Figure(seconds * 1e6)

    with on_cpu(np.broadcast_to(normal(1, 0), (rows, CPU_WIDTH))) as index:
        yield turn
        replaced = np.count_nonzero(index.search(row, 3000)[0] > 300)
        if (len(index), replaced) != (rows, next(done)):
            raise WrongResult("the index lacks some of the new rows")


def one_upsert(*sizes):
    """The median microseconds to replace one row, by the index's size. The sizes take turns."""
    with contextlib.ExitStack() as stack:
        turns = [stack.enter_context(replacing(rows)) for rows in sizes]
        rounds = [[turn() for turn in turns] for _ in range(11)]
    return dict(zip(sizes, map(median_figure, zip(*rounds, strict=True)), strict=True))
