"""The rows of a large stored matrix that best match some queries."""

import contextlib
import functools

import remul

from . import crowd, pytorch
from .figures import Figure, median_seconds
from .operands import DTYPES, TOP, check_matches, random_array
from .programs import daemon
from .square import server_times

WIDTH = 768
# A corpus is made of blocks with this many rows, so that the host never holds more.
BLOCK = 1_000_000
# A call takes about a millisecond.
WARM_UPS, RUNS = 50, 400


def random_blocks(count):
    return [pytorch.random_on_gpu((BLOCK, WIDTH), "f16", seed) for seed in range(count)]


@contextlib.contextmanager
def storing(client, blocks):
    """Gives the blocks as one tensor, named "corpus"."""
    # This lives until the end, because unpinning it would stall the calls that are timed.
    rows = client.empty((BLOCK, WIDTH), DTYPES["f16"])
    for index, block in enumerate(blocks):
        pytorch.to_torch(rows, "f16").copy_(block)
        corpus = client.append("corpus", rows) if index else client.put(rows, "corpus")
    yield corpus
    client.delete("corpus")


@functools.cache
def problem(count):
    """Returns that many queries, a corpus of one block, and their best matches in it."""
    queries, blocks = random_array((count, WIDTH), "f16", seed=1), random_blocks(1)
    return queries, blocks, pytorch.best_matches(queries, blocks)


def many_queries(count):
    queries, blocks, best = problem(count)
    address = daemon.address()
    with remul.connect(address, transport="local") as client, storing(client, blocks) as corpus:
        stored, columns = client.put(queries), corpus.T

        def call():
            return client.matmul(stored, columns, top_k=TOP)

        for _ in range(WARM_UPS):
            call()
        daemon.wait_for_tuning()
        seconds, found = median_seconds(call, WARM_UPS, RUNS)
        check_matches(found, best, WIDTH)
        return Figure(seconds * 1e3, server_times(client))


def many_queries_by_pytorch(count):
    queries, [corpus], best = problem(count)
    seconds, found = median_seconds(pytorch.search_caller(queries, corpus), WARM_UPS, RUNS)
    check_matches([part.cpu().numpy() for part in found], best, WIDTH)
    return Figure(seconds * 1e3)


def searcher(address, query):
    client = remul.connect(address, transport="local")
    columns = client.get("corpus").T
    return lambda: client.matmul(query, columns, top_k=TOP)


@functools.cache
def crowd_rates(count, block_count):
    """Returns the queries a second of one process and of `count`, by their number."""
    queries, blocks = random_array((count, WIDTH), "f16", seed=1), random_blocks(block_count)
    scores, indices = pytorch.best_matches(queries, blocks)
    tasks = [
        (query[None], functools.partial(check_matches, best=(top[None], rows[None]), k=WIDTH))
        for query, top, rows in zip(queries, scores, indices, strict=True)
    ]
    address = daemon.address()
    with remul.connect(address, transport="local") as client, storing(client, blocks):
        make_caller = functools.partial(searcher, address)
        return {size: crowd.run_crowd(make_caller, tasks[:size])[0] for size in (1, count)}


def whole_crowd(count, block_count):
    return Figure(crowd_rates(count, block_count)[count])


def one_of_crowd(count, block_count):
    return Figure(crowd_rates(count, block_count)[1])
