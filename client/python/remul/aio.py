"""The client for asyncio.

Cancelling a task stops the wait, but not a call that has started; `timeout` stops both.
"""

from __future__ import annotations

import asyncio
import builtins
import contextvars
import functools
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import numpy.typing as npt

from remul import client as blocking
from remul import remote_index, remote_program
from remul._base import fork
from remul._base.arrays import Array
from remul._base.deadline import after
from remul._base.futures import Executor, Future
from remul._base.progress import Progress
from remul._request.options import CallOptions
from remul.chain import Pending, Steps
from remul.program import Program
from remul.tensor import RemoteTensor

__all__ = ["Chain", "Client", "RemoteIndex", "RemoteProgram", "connect"]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_executor = Executor()


async def _in_thread(work: Callable[..., _T], /, **options: Any) -> _T:
    """As `asyncio.to_thread`, but a `timeout` among the options covers the wait for a thread."""
    fork.check()
    deadline, context, future = after(options.get("timeout")), contextvars.copy_context(), Future()

    def run() -> _T:
        if deadline is not None:
            options["timeout"] = max(deadline - time.monotonic(), 0)
        return context.run(work, **options)

    _executor.submit(future, run, deadline)
    result: _T = await asyncio.wrap_future(future)
    return result


def _on_thread(
    method: Callable[Concatenate[blocking.Client, _P], _T],
) -> Callable[Concatenate[Client, _P], Coroutine[Any, Any, _T]]:
    async def call(self: Client, /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        return await _in_thread(functools.partial(method, self.blocking, *arguments), **options)

    functools.update_wrapper(call, method)
    return call


class Chain(Steps):
    """`remul.Chain` with a `run` to await."""

    async def run(
        self,
        *results: Pending,
        keep: Pending | Iterable[Pending] = (),
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> tuple[Any, ...]:
        """As `remul.Chain.run`."""
        call = self._call(results, keep, device, timeout, progress)
        return tuple(await asyncio.wrap_future(call.submit()))


class RemoteProgram:
    """`remul.RemoteProgram` with calls to await."""

    def __init__(self, program: remote_program.RemoteProgram) -> None:
        # The same program, for code that may block, as its `inputs` and `outputs` do.
        self.blocking = program
        self.name = program.name
        self.generation = program.generation
        self.fingerprint = program.fingerprint

    async def __call__(
        self, inputs: remote_program.Inputs | None = None, /, **arguments: Any
    ) -> dict[str, Array]:
        """As a call of `remul.RemoteProgram`. Any number may be in flight."""
        return await asyncio.wrap_future(self.blocking.submit(inputs, **arguments))

    async def delete(self, *, timeout: float | None = None) -> None:
        """As `remul.RemoteProgram.delete`."""
        await _in_thread(self.blocking.delete, timeout=timeout)


def _index_on_thread(
    method: Callable[Concatenate[remote_index.RemoteIndex, _P], _T],
) -> Callable[Concatenate[RemoteIndex, _P], Coroutine[Any, Any, _T]]:
    return _on_thread(method)  # type: ignore[arg-type, return-value]


class RemoteIndex:
    """`remul.RemoteIndex` with calls to await."""

    def __init__(self, index: remote_index.RemoteIndex) -> None:
        # The same index, with its properties, and for code that may block.
        self.blocking = index
        self.name = index.name

    async def search(
        self,
        queries: npt.ArrayLike,
        k: int,
        tags: remote_index.Integers | None = None,
        *,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """As `remul.RemoteIndex.search`. Any number may be in flight."""
        return await asyncio.wrap_future(self.blocking.submit(queries, k, tags, timeout=timeout))

    async def count(self) -> int:
        """As `len` of a `remul.RemoteIndex`."""
        return await _in_thread(self.blocking.__len__)

    upsert = _index_on_thread(remote_index.RemoteIndex.upsert)
    remove = _index_on_thread(remote_index.RemoteIndex.remove)
    fetch = _index_on_thread(remote_index.RemoteIndex.fetch)
    tags = _index_on_thread(remote_index.RemoteIndex.tags)
    ids = _index_on_thread(remote_index.RemoteIndex.ids)
    delete = _index_on_thread(remote_index.RemoteIndex.delete)


class Client:
    """`remul.Client` with methods to await. Progress callbacks run on other threads."""

    def __init__(self, client: blocking.Client) -> None:
        # The same connection, for code that may block.
        self.blocking = client

    async def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        /,
        *,
        keep: bool = False,
        top_k: int | None = None,
        save: bool = False,
        **options: Unpack[CallOptions],
    ) -> Any:
        """As `remul.Client.matmul`. Any number may be in flight."""
        future = self.blocking.submit(a, b, keep=keep, top_k=top_k, save=save, **options)
        return await asyncio.wrap_future(future)

    def chain(self) -> Chain:
        """As `remul.Client.chain`. Only its `run` is awaited."""
        return Chain(self.blocking)

    matmul_many = _on_thread(blocking.Client.matmul_many)
    matmul_backward = _on_thread(blocking.Client.matmul_backward)
    top_k = _on_thread(blocking.Client.top_k)
    put = _on_thread(blocking.Client.put)
    append = _on_thread(blocking.Client.append)
    get = _on_thread(blocking.Client.get)
    list = _on_thread(blocking.Client.list)
    empty = _on_thread(blocking.Client.empty)
    info = _on_thread(blocking.Client.info)
    daemons = _on_thread(blocking.Client.daemons)
    close = _on_thread(blocking.Client.close)

    async def put_program(self, program: Program, /, name: str, **options: Any) -> RemoteProgram:
        """As `remul.Client.put_program`."""
        put = functools.partial(self.blocking.put_program, program, name)
        return RemoteProgram(await _in_thread(put, **options))

    async def program(self, name: str, *, timeout: float | None = None) -> RemoteProgram:
        """As `remul.Client.program`."""
        return RemoteProgram(await _in_thread(self.blocking.program, name=name, timeout=timeout))

    async def programs(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[RemoteProgram]:
        """As `remul.Client.programs`."""
        found = await _in_thread(self.blocking.programs, prefix=prefix, timeout=timeout)
        return [RemoteProgram(each) for each in found]

    async def create_index(self, name: str, *arguments: Any, **options: Any) -> RemoteIndex:
        """As `remul.Client.create_index`."""
        create = functools.partial(self.blocking.create_index, name, *arguments)
        return RemoteIndex(await _in_thread(create, **options))

    async def index(self, name: str, *, timeout: float | None = None) -> RemoteIndex:
        """As `remul.Client.index`."""
        return RemoteIndex(await _in_thread(self.blocking.index, name=name, timeout=timeout))

    async def indexes(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[RemoteIndex]:
        """As `remul.Client.indexes`."""
        found = await _in_thread(self.blocking.indexes, prefix=prefix, timeout=timeout)
        return [RemoteIndex(each) for each in found]

    async def delete(
        self,
        tensor: str | RemoteTensor | RemoteProgram | RemoteIndex,
        /,
        *,
        timeout: float | None = None,
    ) -> None:
        """As `remul.Client.delete`."""
        target = tensor.blocking if isinstance(tensor, RemoteProgram | RemoteIndex) else tensor
        await _in_thread(functools.partial(self.blocking.delete, target), timeout=timeout)

    async def numpy(
        self,
        tensor: RemoteTensor,
        *,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Array:
        """As `tensor.numpy()`."""
        return await _in_thread(tensor.numpy, timeout=timeout, progress=progress)

    async def snapshot(self, tensor: RemoteTensor, *, timeout: float | None = None) -> RemoteTensor:
        """As `tensor.snapshot()`."""
        return await _in_thread(tensor.snapshot, timeout=timeout)

    @property
    def transport(self) -> str:
        """The lane in use: "local" or "grpc"."""
        return self.blocking.transport

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Connecting(Awaitable[Client]):
    def __init__(self, open_client: Callable[[], blocking.Client]) -> None:
        self._open_client = open_client

    def __await__(self) -> Generator[Any, None, Client]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Client:
        self._client = Client(await _in_thread(self._open_client))
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()


def _connecting(open_client: Callable[_P, blocking.Client]) -> Callable[_P, _Connecting]:
    def connect(*arguments: _P.args, **options: _P.kwargs) -> _Connecting:
        """As `remul.connect`. Await it, or enter it with `async with`."""
        return _Connecting(functools.partial(open_client, *arguments, **options))

    return connect


connect = _connecting(blocking.connect)
