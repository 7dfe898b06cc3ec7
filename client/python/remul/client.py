"""The client."""

from __future__ import annotations

import builtins
import math
import operator
import os
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
import numpy.typing as npt

from remul._base import addresses
from remul._base.arrays import Array, element_type
from remul._base.credentials import Credentials
from remul._base.deadline import after, passed, seconds
from remul._base.progress import Progress
from remul._cluster import names
from remul._cluster.call import PendingCall
from remul._cluster.cluster import Cluster
from remul._cluster.endpoints import Endpoint, Endpoints
from remul._cluster.list_call import PendingList
from remul._request import indexes, ops, programs
from remul._request import products as _products
from remul._request.cache import Op
from remul._request.options import (
    CallOptions,
    GradientOptions,
    ProductOptions,
    checked_name,
    gradient_arguments,
)
from remul._request.references import Source
from remul._session.session import Lane, Settings
from remul._transport.local.lane import LocalLane
from remul.chain import Chain
from remul.credentials import Tls
from remul.errors import DeadlineExceeded, FailedPrecondition, InvalidArgument, Unavailable
from remul.program import Program
from remul.remote_index import RemoteIndex
from remul.remote_program import RemoteProgram
from remul.tensor import RemoteTensor
from remul.v1 import gemm_service_pb2 as messages
from remul.v1.index_pb2 import IndexInfo
from remul.v1.program_pb2 import ProgramInfo
from remul.v1.tensor_pb2 import TensorInfo

Transport = Literal["auto", "grpc", "local"]
# (a, b) or (a, b, options).
Product = Sequence[Any]

_CONNECT_SECONDS = 20.0


def connect(
    address: str | Iterable[str] | None = None,
    *,
    transport: Transport = "auto",
    socket: str | os.PathLike[str] | None = None,
    token: str | None = None,
    tls: bool | Tls | None = None,
    timeout: float | None = _CONNECT_SECONDS,
) -> Client:
    """Connects to a server, or to several that share the work.

    Args:
        address: "HOST:PORT", or several in a list or with commas. A host may be a name of
            several. Default: $REMUL_ADDRESS, else localhost:7365.
        transport: "auto" takes the local lane if the server's socket can be reached, else gRPC.
        socket: The path of that socket, where it is not the one that the server reports. With
            transport="local" it needs no address.
        token: The bearer token. Default: $REMUL_TOKEN.
        tls: True stands for `Tls()`. Default: that, if a $REMUL_TLS_ file is set, else False.
        timeout: Seconds to wait for the server, now and on each reconnection. None is no limit.

    Raises:
        remul.Unavailable: No server answers, or the TLS handshake fails.
        remul.Unauthenticated: The server does not accept the token.
    """
    if transport not in ("auto", "grpc", "local"):
        raise InvalidArgument(f"transport is {transport!r}; give 'auto', 'grpc' or 'local'")
    if not (patience := seconds(math.inf if timeout is None else timeout)):
        raise InvalidArgument(f"timeout is {timeout}; give seconds above 0")
    if sys.is_finalizing():
        raise FailedPrecondition("cannot connect while the interpreter is shutting down")
    path = None if socket is None else os.fspath(socket)
    settings = Settings(transport, path, Credentials(token, tls), patience)
    one_socket = transport == "local" and path is not None
    given = [] if one_socket and address is None else addresses.parse(address)
    fixed = one_socket or (len(given) == 1 and not given[0].is_name)
    cluster = Cluster(Endpoints(given, settings, fixed=fixed), RemoteTensor)
    try:
        cluster.endpoints.available(None)[0].lane(None)
    except BaseException:
        cluster.close()
        raise
    return Client(cluster)


def matmul(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    /,
    *,
    address: str | Iterable[str] | None = None,
    **options: Unpack[CallOptions],
) -> Array:
    """Connects, returns `Client.matmul(a, b, **options)`, and closes.

    For repeated work, keep a client from `connect`.
    """
    for name in "keep", "save":
        if dict(options).get(name):
            raise InvalidArgument(
                f"{name} needs a client that outlives the call; use remul.connect"
            )
    deadline = after(timeout := options.get("timeout"))
    try:
        client = connect(address, timeout=min(seconds(timeout or math.inf), _CONNECT_SECONDS))
    except Unavailable as error:
        raise DeadlineExceeded(str(error)) if passed(deadline) else error from None
    with client:
        options["timeout"] = None if deadline is None else max(deadline - time.monotonic(), 0)
        result: Array = client.matmul(a, b, **options)
        return result


class Client:
    """A connection to a server, from `connect`. Any number of threads may share it.

    Each `timeout` is in seconds and covers the whole call; None is no limit. Each `progress` is
    called with the bytes moved so far and the bytes to move in all.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._endpoints = cluster.endpoints

    @overload
    def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        /,
        *,
        keep: Literal[False] = False,
        **options: Unpack[CallOptions],
    ) -> Array: ...

    @overload
    def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        /,
        *,
        keep: Literal[True],
        **options: Unpack[CallOptions],
    ) -> RemoteTensor: ...

    @overload
    def matmul(
        self, a: npt.ArrayLike, b: npt.ArrayLike, /, *, top_k: int, **options: Unpack[CallOptions]
    ) -> tuple[Array, Array]: ...

    @overload
    def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        /,
        *,
        keep: bool = False,
        top_k: int | None = None,
        save: bool = False,
        **options: Unpack[CallOptions],
    ) -> Any: ...

    def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        /,
        *,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Any:
        """Returns `activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)`.

        Args:
            a, b: Arrays or RemoteTensors, of a float or complex type or int8, by the rules of
                `numpy.matmul`.
            adjoint_a, adjoint_b: True takes that operand's conjugate transpose.
            alpha: Default: 1.
            beta: Default: 1 with `c`, else 0.
            c: Broadcasts to the result's shape.
            scale_a, scale_b: A number, or a factor for each row of `a` or column of `b`.
            bias: A value for each column.
            activation: "relu", "gelu" (the tanh form) or "silu".
            out: An array to write and return. It may be `c`, or overlap any operand.
            out_dtype: The result's type. Default: that of `out`, else the operands', but int32
                for int8 and float32 for 8-bit floats.
            precision: "tf32" lets a device round float32 and complex64 operands to 10 bits.
                "emulated" lets it multiply float32 on tensor cores, within float32's error bound.
            deterministic: True gives the same bits on one kind of device, whatever its load.
            algorithm: A token from `last_algorithms`.
            keep: True leaves the result on the server and returns a RemoteTensor.
            top_k: Returns `top_k` of the result in its place: values and indices.
            save: True returns `a` and `b` as RemoteTensors after the result, for
                `matmul_backward`.
            device: The index of the device to use. Default: the server's choice.

        Raises:
            remul.InvalidArgument: The shapes do not fit together.
            TypeError: A type is not offered, or a stored tensor would have to be widened.
        """
        options["a"], options["b"] = a, b
        call = PendingCall(self._cluster, [(_products.matmul, options)], device, timeout, progress)
        return call.answers()[0]

    def matmul_many(
        self,
        products: Iterable[Product],
        *,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> builtins.list[Any]:
        """Returns the results of independent products, which travel as one request.

        Each is `(a, b)` or `(a, b, options)`, with a dict of the options of `matmul`. All read
        their operands as they were before the call.
        """
        each = [_product(index, product) for index, product in enumerate(products)]
        return PendingList(self._cluster, each, device, timeout, progress).answers() if each else []

    def matmul_backward(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        grad: npt.ArrayLike,
        /,
        *,
        da: bool | GradientOptions = True,
        db: bool | GradientOptions = True,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
        **options: Unpack[ProductOptions],
    ) -> tuple[Any, Any]:
        """Returns the gradients of `alpha * (a @ b)`, in the shapes of `a` and `b`.

        Args:
            grad: The gradient of the product. Complex ones follow PyTorch's convention.
            da, db: False gives None for that gradient. A dict holds its own `c`, `beta`, `out`,
                `out_dtype`, `keep` and `algorithm`, as in `matmul`.
            alpha, adjoint_a, adjoint_b, precision, deterministic: As in `matmul`.
        """
        arguments = {**options, "a": a, "b": b, "grad": grad, **gradient_arguments(da=da, db=db)}
        op: Op = _products.matmul_backward, arguments
        da, db = PendingCall(self._cluster, [op], device, timeout, progress).answers()[0]
        return da, db

    def top_k(
        self,
        tensor: npt.ArrayLike,
        k: int,
        /,
        *,
        keep: bool = False,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> tuple[Any, Any]:
        """Returns the `k` largest along the last axis, descending, and their int64 indices.

        Ties go to the lower index, and NaN ranks first. `keep` leaves both on the server.
        """
        op: Op = ops.top_k, {"tensor": tensor, "k": k, "keep": keep}
        values, indices = PendingCall(self._cluster, [op], device, timeout, progress).answers()[0]
        return values, indices

    def chain(self) -> Chain:
        """Returns an empty chain: ops that read each other's results, sent as one request."""
        return Chain(self)

    def submit(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        /,
        *,
        keep: bool = False,
        top_k: int | None = None,
        save: bool = False,
        **options: Unpack[CallOptions],
    ) -> Future[Any]:
        """Starts `matmul` and returns at once. Leave its arrays alone until the future is done.

        The future's callbacks run on a thread that completes other futures, so they must not
        wait for one.
        """
        arguments: dict[str, Any] = {**options, "a": a, "b": b, "keep": keep}
        if save or top_k is not None:
            arguments.update(top_k=top_k, save=save)
        shared = [arguments.pop(name, None) for name in ("device", "timeout", "progress")]
        return PendingCall(self._cluster, [(_products.matmul, arguments)], *shared).submit()

    def put(
        self,
        tensor: npt.ArrayLike,
        /,
        name: str | None = None,
        *,
        ttl: float | None = None,
        if_generation: int | None = None,
        durable: bool = True,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> RemoteTensor:
        """Stores a copy of an array, or of a RemoteTensor, on the server.

        Args:
            name: Makes it outlive this client, and atomically replaces what the name held.
            ttl: Seconds after which the name is deleted.
            if_generation: The generation that the name must hold; 0 demands an unused name.
            durable: False keeps the name out of the daemon's data folder, if it has one.

        Raises:
            remul.FailedPrecondition: The name holds another generation.
        """
        options = {"ttl": ttl, "if_generation": if_generation, "durable": durable}
        op: Op = ops.put, {"tensor": tensor, "name": name, **options}
        call = PendingCall(self._cluster, [op], device, timeout, progress)
        stored: RemoteTensor = call.run()[0][0]
        return stored

    def append(
        self,
        name: str,
        rows: npt.ArrayLike,
        *,
        if_generation: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> RemoteTensor:
        """Atomically adds rows, of its own type, to a named tensor. Only they are sent.

        The result's `first_row` tells where they went, whoever else appends.

        Raises:
            remul.FailedPrecondition: The name holds another generation than `if_generation`.
        """
        op: Op = ops.append, {"name": name, "rows": rows, "if_generation": if_generation}
        call = PendingCall(self._cluster, [op], None, timeout, progress)
        info = call.run()[1].tensor
        grown = self._following(info, call.daemon)
        grown._source.first_row = info.layout.shape[0] - call.prepared.appended_rows
        return grown

    def get(self, name: str, *, timeout: float | None = None) -> RemoteTensor:
        """Returns a tensor that follows `name`. No values are fetched."""
        return self._following(*names.find(self._endpoints, checked_name(name), after(timeout)))

    def list(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[RemoteTensor]:
        """Returns the tensors whose names begin with `prefix`, in order of name."""
        found = names.listing(self._endpoints, prefix, after(timeout), names.TENSOR)
        return [self._following(*each) for each in found]

    def put_program(
        self,
        program: Program,
        /,
        name: str,
        *,
        ttl: float | None = None,
        if_generation: int | None = None,
        durable: bool = True,
        fingerprint: str = "",
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> RemoteProgram:
        """Stores a program with its constants, and atomically replaces what the name held.

        Args:
            ttl, if_generation, durable: As for `put`.
            fingerprint: Up to 256 bytes by which a client can tell what the name holds.
        """
        if not isinstance(program, Program):
            raise TypeError(f"program is of type {type(program).__name__}; give a remul.Program")
        options = {"ttl": ttl, "if_generation": if_generation, "durable": durable}
        named = {"name": name, "fingerprint": fingerprint}
        op: Op = programs.put_program, {**named, **options, **program._arguments()}
        call = PendingCall(self._cluster, [op], device, timeout, progress)
        _, response = call.run()
        return self._following_program(response.results[0].program, call.daemon)

    def program(self, name: str, *, timeout: float | None = None) -> RemoteProgram:
        """Returns a program that follows `name`."""
        found = names.find(self._endpoints, checked_name(name), after(timeout), names.PROGRAM)
        return self._following_program(*found)

    def programs(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[RemoteProgram]:
        """Returns the programs whose names begin with `prefix`, in order of name."""
        found = names.listing(self._endpoints, prefix, after(timeout), names.PROGRAM)
        return [self._following_program(*each) for each in found]

    def create_index(
        self,
        name: str,
        dim: int,
        metric: str = "dot",
        dtype: npt.DTypeLike = np.float32,
        *,
        exist_ok: bool = False,
        ttl: float | None = None,
        durable: bool = True,
        timeout: float | None = None,
    ) -> RemoteIndex:
        """Makes an index without rows, for exact searches among vectors of `dim` elements.

        Args:
            metric: "dot", "cosine", or "l2" for squared distances.
            dtype: How vectors are kept: float32, float16, bfloat16, or int8 with a scale for each.
            exist_ok: True returns the index that the name holds, if that is of the same kind.
            ttl, durable: As for `put`.

        Raises:
            remul.FailedPrecondition: The name is in use.
        """
        arguments = {"name": name, "dim": dim, "metric": metric, "dtype": dtype}
        op: Op = indexes.create, arguments | {"exist_ok": exist_ok, "ttl": ttl, "durable": durable}
        call = PendingCall(self._cluster, [op], None, timeout)
        _, response = call.run()
        return self._following_index(response.index, call.daemon)

    def index(self, name: str, *, timeout: float | None = None) -> RemoteIndex:
        """Returns an index that follows `name`."""
        found = names.find(self._endpoints, checked_name(name), after(timeout), names.INDEX)
        return self._following_index(*found)

    def indexes(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[RemoteIndex]:
        """Returns the indexes whose names begin with `prefix`, in order of name."""
        found = names.listing(self._endpoints, prefix, after(timeout), names.INDEX)
        return [self._following_index(*each) for each in found]

    def delete(
        self,
        tensor: str | RemoteTensor | RemoteProgram | RemoteIndex,
        /,
        *,
        timeout: float | None = None,
    ) -> None:
        """Deletes a name, or frees an unnamed tensor. Calls in flight are not affected."""
        if isinstance(tensor, RemoteTensor):
            self._cluster.delete(tensor._source, after(timeout))
        else:
            name = (
                tensor.name
                if isinstance(tensor, RemoteProgram | RemoteIndex)
                else checked_name(tensor)
            )
            names.delete(self._endpoints, name, after(timeout))

    def empty(self, shape: int | Iterable[int], dtype: npt.DTypeLike = np.float64) -> Array:
        """Returns an uninitialised array that, on the local lane, the server uses in place.

        Making one is slow, so reuse it. On the gRPC lane it is an ordinary array.
        """
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if any(size < 0 for size in sizes):
            raise InvalidArgument(f"shape is {sizes}; sizes must be 0 or more")
        element = element_type("dtype", dtype)

        def make(lane: Lane) -> Array:
            return (
                lane.empty(sizes, element)
                if isinstance(lane, LocalLane)
                else np.empty(sizes, element)
            )

        # Any daemon on this host can use what another has pinned.
        local = [each for each in self._endpoints.serving if isinstance(each.current, LocalLane)]
        return self._endpoints.on_one(None, lambda each: (*local, each)[0].attempt(None, make))

    def info(self, *, timeout: float | None = None) -> messages.GetServerInfoResponse:
        """Returns the server's version, devices, limits and use of memory, and the tenant.

        Of several daemons, it describes the one that takes the client's tensors, else the first.
        """
        deadline = after(timeout)
        return self._endpoints.on_one(deadline, lambda daemon: daemon.info(deadline))

    def daemons(self, *, timeout: float | None = None) -> dict[str, messages.GetServerInfoResponse]:
        """Returns the `info` of each daemon that answers, by address."""
        deadline = after(timeout)
        self._endpoints.refresh(deadline)
        answers = self._endpoints.on_all(deadline, lambda daemon: daemon.info(deadline))
        return {daemon.address: info for daemon, info in answers.items()}

    @property
    def transport(self) -> str:
        """The lane in use: "local" or "grpc". Of several daemons, that of `info`'s."""
        return self._endpoints.on_one(None, lambda daemon: daemon.lane(None).transport)

    @property
    def last_report(self) -> messages.Report | None:
        """How this thread's last product, list, gradient, top-k, chain, program or search ran."""
        response, _ = getattr(self._cluster.last, "call", (None, ()))
        return None if response is None else response.report

    @property
    def last_algorithms(self) -> builtins.list[str]:
        """A token for `algorithm=` from each product and gradient of the `last_report`'s call."""
        response: Any
        response, products = getattr(self._cluster.last, "call", (None, ()))
        return [response.results[op].outputs[number].algorithm for op, number in products]

    def close(self) -> None:
        """Frees the client's unnamed tensors, and fails its unfinished calls. Arrays stay valid."""
        self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _following(self, info: TensorInfo, daemon: Endpoint | None) -> RemoteTensor:
        return RemoteTensor(Source(self._cluster, info, daemon))

    def _following_program(self, info: ProgramInfo, daemon: Endpoint | None) -> RemoteProgram:
        assert daemon is not None
        return RemoteProgram(self._cluster, info, daemon)

    def _following_index(self, info: IndexInfo, daemon: Endpoint | None) -> RemoteIndex:
        assert daemon is not None
        return RemoteIndex(self._cluster, info, daemon)


def _product(index: int, product: Product) -> Op:
    match product:
        case (a, b):
            return _products.matmul, {"a": a, "b": b}
        case (a, b, dict(options)):
            return _products.matmul, {**options, "a": a, "b": b}
    raise TypeError(f"products[{index}] must be (a, b) or (a, b, options), with options a dict")
