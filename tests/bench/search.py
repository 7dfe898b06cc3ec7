"""The rows of a large stored matrix that best match some queries."""

import contextlib
import functools
from dataclasses import dataclass

import remul

from . import crowd, pytorch
from .figures import Figure, median_seconds
from .operands import DTYPES, TOP, check_matches, random_array
from .processes import Processes
from .programs import daemon
from .square import server_times

WIDTH = 768
# A corpus is made of blocks with this many rows, so that the host never holds more.
BLOCK = 1_000_000
WARM_UPS, RUNS = 50, 200


@dataclass(frozen=True)
class Search:
    """A workload whose input is one query."""

    blocks: int

    def corpus(self):
        return (pytorch.random_on_gpu((BLOCK, WIDTH), "f16", seed) for seed in range(self.blocks))

    def queries(self, count):
        return random_array((count, WIDTH), "f16", seed=1)

    def inputs(self, count):
        return list(self.queries(count)[:, None])

    def best(self, count):
        """Returns the highest f32 scores of each query, and their indices."""
        torch, wide = pytorch.load(), pytorch.to_gpu(self.queries(count)).float()
        scores = torch.cat([wide @ block.float().T for block in self.corpus()], dim=1)
        return [part.cpu().numpy() for part in torch.topk(scores, 5 * TOP)]

    def expected(self, count):
        return list(zip(*(part[:, None] for part in self.best(count)), strict=True))

    def check(self, found, best):
        check_matches(found, best, WIDTH)

    def store(self, client):
        rows = client.empty((BLOCK, WIDTH), DTYPES["f16"])
        for index, block in enumerate(self.corpus()):
            pytorch.to_torch(rows).copy_(block)
            client.append("corpus", rows) if index else client.put(rows, "corpus")

    def caller(self, client):
        columns = client.get("corpus").T
        return lambda queries: client.matmul(queries, columns, top_k=TOP)


@contextlib.contextmanager
def connected():
    with remul.connect(daemon.address(), transport="local") as client:
        yield client
        client.delete("corpus")


def many_queries(search, count):
    best = search.best(count)
    with connected() as client:
        daemon.store(search)
        call = functools.partial(search.caller(client), client.put(search.queries(count)))
        median_seconds(call, WARM_UPS, 1)
        daemon.wait_for_tuning()
        seconds, found = median_seconds(call, WARM_UPS, RUNS)
        search.check(found, best)
        return Figure(seconds * 1e3, server_times(client))


def batched_by_pytorch(search, count):
    """All queries in one product, with queries and matches on the device."""
    torch, best = pytorch.load(), search.best(count)
    queries, columns = pytorch.to_gpu(search.queries(count)), torch.cat([*search.corpus()]).T

    def call():
        found = torch.topk(torch.matmul(queries, columns), TOP)
        torch.cuda.synchronize()
        return found

    seconds, found = median_seconds(call, WARM_UPS, RUNS)
    search.check([part.cpu().numpy() for part in found], best)
    return {"time": Figure(seconds * 1e3), "rate": Figure(count / seconds)}


def by_processes(search, count):
    """The queries a second of one process and of `count`, by their number."""
    expected = search.expected(count)
    with connected(), Processes(count) as processes:
        crowd.join_remul(processes, daemon.address(), search, expected)
        return {size: crowd.rate(processes, search, expected[:size]) for size in (1, count)}
