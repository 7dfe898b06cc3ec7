"""What Dask's workers do on the daemons.

Workers share blocks by name, as RUN/STRIP/K, where a strip is a row of a's blocks or a column of
b's. A daemon's own `if_generation` settles which worker sends one.
"""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from dask.base import tokenize

from remul._request.operands import as_array
from remul._request.options import Precision
from remul.client import Client, connect
from remul.errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Unavailable,
)
from remul.tensor import RemoteTensor

Array = npt.NDArray[Any]

# How long others wait for a worker that has begun to send a block, and may since have died.
_CLAIM_SECONDS = 60.0
_POLL_SECONDS = 0.01
# NotFound is from a daemon that has restarted.
_LOST = (Unavailable, DeadlineExceeded, NotFound)

# This process's clients, by address and options.
_clients: dict[tuple[str, str], Client] = {}
# The last run in which this process lost each daemon.
_lost_in: dict[str, str] = {}


def checked_addresses(addresses: Sequence[str]) -> list[str]:
    if isinstance(addresses, str):
        raise TypeError(f"addresses is a str; give a list, such as {addresses.split(',')}")
    if not addresses:
        raise InvalidArgument("addresses is empty; give the HOST:PORT of each daemon")
    return list(dict.fromkeys(addresses))


class Connections:
    """The options of `connect`, and the clients that each process keeps for them."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._key: str = tokenize(options)

    def client(self, address: str) -> Client:
        key = address, self._key
        if key not in _clients:
            _clients.setdefault(key, connect(address, **self._options))
        return _clients[key]


class Daemons:
    """The daemons of one product. It travels in the graph, so it holds no connection."""

    def __init__(
        self,
        addresses: list[str],
        connection: dict[str, Any],
        dtype: np.dtype[Any],
        device: int,
        timeout: float | None,
        ttl: float,
        precision: Precision | None,
    ) -> None:
        self.addresses = addresses
        self.dtype = dtype
        self._connections = Connections(connection)
        self._device = device
        self._timeout = timeout
        self._ttl = ttl
        self._precision = precision

    def multiply(
        self, run: str, first: int, a: str, row: list[Array], b: str, column: list[Array]
    ) -> Array:
        """Returns the product of two strips, from daemon `first` or the next one that lives."""
        ring = self.addresses[first:] + self.addresses[:first]
        reasons = []
        try:
            for address in sorted(ring, key=lambda each: _lost_in.get(each) == run):
                try:
                    return self._sum(
                        self._connections.client(address), f"{run}/{a}", row, f"{run}/{b}", column
                    )
                except _LOST as error:
                    _lost_in[address] = run
                    reasons.append(f"{address}: {error}")
        except Exception:
            with contextlib.suppress(Exception):  # The first error is the one to report.
                self._delete(run, f"{run}/")
            raise
        raise Unavailable(f"no daemon could compute the block; {'; '.join(reasons)}")

    def free(self, run: str, strip: str, *_after: None) -> None:
        """Deletes the blocks of a strip."""
        self._delete(run, f"{run}/{strip}/")

    def _sum(self, client: Client, a: str, row: list[Array], b: str, column: list[Array]) -> Array:
        summing = np.promote_types(self.dtype, np.float32)
        total = None
        for k, (left, right) in enumerate(zip(row, column, strict=True)):
            last = k == len(row) - 1
            total = client.matmul(
                self._stored(client, f"{a}/{k}", left),
                self._stored(client, f"{b}/{k}", right),
                c=total,
                out_dtype=self.dtype if last else summing,
                keep=not last,
                precision=self._precision,
                device=self._device,
                timeout=self._timeout,
            )
        return np.asarray(total)

    def _stored(self, client: Client, name: str, block: Array) -> RemoteTensor:
        """Returns a hold on a block, and sends it unless another worker has or is doing so."""
        block = as_array("a block of an operand", block)
        claim = f"{name}/sending"
        call: dict[str, Any] = {"device": self._device, "timeout": self._timeout}
        while (held := self._held(client, name)) is None:
            # No block is of use after a restart, but older daemons refuse the option.
            call["durable"] = "data_dir" not in client.info(timeout=self._timeout).features
            try:
                client.put(np.empty(0), claim, ttl=_CLAIM_SECONDS, if_generation=0, **call)
            except FailedPrecondition:
                time.sleep(_POLL_SECONDS)
                continue
            try:
                if self._held(client, name) is None:  # Or it came just before the claim.
                    client.put(np.asarray(block, self.dtype), name, ttl=self._ttl, **call)
            finally:
                with contextlib.suppress(Error):
                    client.delete(claim, timeout=self._timeout)
        return held

    def _held(self, client: Client, name: str) -> RemoteTensor | None:
        try:
            return client.get(name, timeout=self._timeout).snapshot(timeout=self._timeout)
        except NotFound:
            return None

    def _delete(self, run: str, prefix: str) -> None:
        for address in self.addresses:
            if _lost_in.get(address) == run:
                continue
            try:
                client = self._connections.client(address)
                for tensor in client.list(prefix, timeout=self._timeout):
                    with contextlib.suppress(NotFound):
                        tensor.delete(timeout=self._timeout)
            except _LOST:
                _lost_in[address] = run
