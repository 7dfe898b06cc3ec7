"""Products of arrays that cross loopback TCP, with and without TLS."""

import contextlib
import os
import tempfile
from unittest import mock

import numpy as np
from certificates import Authority

from . import square
from .figures import Figure, median_of_turns
from .operands import DTYPES
from .programs import daemon, run

# How many each client uses each way, at most.
CONNECTIONS = {"cpp": 5, "python": 5}


@contextlib.contextmanager
def tls_flags(tls, hosts="IP:127.0.0.1"):
    """Gives a daemon's flags. Clients that start meanwhile, in any process, trust it."""
    if not tls:
        yield ()
        return
    with tempfile.TemporaryDirectory() as folder:
        authority = Authority(folder)
        with mock.patch.dict(os.environ, REMUL_TLS_CA=str(authority.cert)):
            yield authority.server_flags(hosts)


def square_ms(address, language, dtype, n):
    if language == "cpp":
        return Figure(run("bench_remote", address, dtype, n)["seconds"] * 1e3)
    return median_of_turns(square.plain, dtype, n, "grpc", address)


def squares(dtypes, sizes, tls):
    with tls_flags(tls) as flags:
        address = daemon.address(*flags)
        return {
            (language, dtype, n): square_ms(address, language, dtype, n)
            for language in CONNECTIONS
            for dtype in dtypes
            for n in sizes
        }


def bare_tcp(dtype, n, language):
    """Sends both operands while it receives a result, on as many connections or on fewer."""
    nbytes = n * n * np.dtype(DTYPES[dtype]).itemsize
    counts = [CONNECTIONS[language], *[1, 2] * (nbytes < 16 << 20)]
    seconds, count = min(
        (run("bench_bare_tcp", 2 * nbytes, count, nbytes)["seconds"], count) for count in counts
    )
    return Figure(seconds * 1e3, f"{count} connections each way")
