"""The client."""

from __future__ import annotations

import builtins
import operator
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
import numpy.typing as npt

from remul._base import addresses as _addresses
from remul._base.arrays import Array, element_type
from remul._base.deadline import Deadline, after
from remul._base.progress import Progress
from remul._cluster import names as _names
from remul._cluster.call import Call, hold
from remul._cluster.cluster import Fleet
from remul._request import ops as _ops
from remul._request import products as _products
from remul._request.options import (
    CallOptions,
    GradientOptions,
    ProductOptions,
    checked_name,
    gradient_arguments,
)
from remul._request.signature import Op
from remul._request.views import Stored
from remul._session.session import Link
from remul._transport.local.lane import LocalLane
from remul.chain import Chain
from remul.credentials import Credentials, Tls
from remul.errors import InvalidArgument
from remul.tensor import RemoteTensor, _Source
from remul.v1 import gemm_service_pb2 as messages
from remul.v1.tensor_pb2 import TensorInfo

Transport = Literal["auto", "grpc", "local"]
# (a, b) or (a, b, options).
Product = Sequence[Any]


def connect(
    address: str | Iterable[str] | None = None,
    *,
    transport: Transport = "auto",
    socket: str | os.PathLike[str] | None = None,
    token: str | None = None,
    tls: bool | Tls | None = None,
    timeout: float = 20.0,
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
        timeout: Seconds to wait for the server, now and on each reconnection.

    Raises:
        remul.Unavailable: No server answers, or the TLS handshake fails.
        remul.Unauthenticated: The server does not accept the token.
    """
    if transport not in ("auto", "grpc", "local"):
        raise InvalidArgument(f"transport is {transport!r}; give 'auto', 'grpc' or 'local'")
    if not timeout > 0:
        raise InvalidArgument(f"timeout is {timeout}; give seconds above 0")
    path, credentials = None if socket is None else os.fspath(socket), Credentials(token, tls)

    def open_link(each: _addresses.Address | None) -> Link:
        return Link(each, transport, path, credentials, timeout)

    one_socket = transport == "local" and path is not None
    addresses = [] if one_socket and address is None else _addresses.parse(address)
    if one_socket or (len(addresses) == 1 and not addresses[0].is_name):
        fleet = Fleet([], open_link, timeout, fixed=open_link(next(iter(addresses), None)))
    else:
        fleet = Fleet(addresses, open_link, timeout)
    try:
        fleet.available(None)[0].lane(None)
    except BaseException:
        fleet.close()
        raise
    return Client(fleet)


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
    with connect(address) as client:
        result: Array = client.matmul(a, b, **options)
        return result


class Client:
    """A connection to a server, from `connect`. Any number of threads may share it.

    Each `timeout` is in seconds and covers the whole call; None is no limit. Each `progress` is
    called with the bytes moved so far and the bytes to move in all.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._last = threading.local()
        weakref.finalize(self, fleet.close_soon).atexit = False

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
        call = Call(self, [(_products.matmul, options)], device, after(timeout), progress)
        return self._run(call)[0]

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
        ops = [_product(index, product) for index, product in enumerate(products)]
        if not ops:
            return []
        return self._run(Call(self, ops, device, after(timeout), progress))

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
        gradients: tuple[Any, Any] = self._run(Call(self, [op], device, after(timeout), progress))[
            0
        ]
        return gradients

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
        op: Op = _ops.top_k, {"tensor": tensor, "k": k, "keep": keep}
        best: tuple[Any, Any] = self._run(Call(self, [op], device, after(timeout), progress))[0]
        return best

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
        device, progress = arguments.pop("device", None), arguments.pop("progress", None)
        deadline = after(arguments.pop("timeout", None))
        return Call(self, [(_products.matmul, arguments)], device, deadline, progress).submit()

    def put(
        self,
        tensor: npt.ArrayLike,
        /,
        name: str | None = None,
        *,
        ttl: float | None = None,
        if_generation: int | None = None,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> RemoteTensor:
        """Stores a copy of an array, or of a RemoteTensor, on the server.

        Args:
            name: Makes it outlive this client, and atomically replaces what the name held.
            ttl: Seconds after which the name is deleted.
            if_generation: The generation that the name must hold; 0 demands an unused name.

        Raises:
            remul.FailedPrecondition: The name holds another generation.
        """
        arguments = {"tensor": tensor, "name": name, "ttl": ttl, "if_generation": if_generation}
        results, _ = Call(self, [(_ops.put, arguments)], device, after(timeout), progress).run()
        stored: RemoteTensor = results[0]
        return stored

    def append(
        self,
        name: str,
        rows: npt.ArrayLike,
        *,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> RemoteTensor:
        """Atomically adds rows, of its own type, to a named tensor. Only they are sent."""
        op: Op = _ops.append, {"name": name, "rows": rows}
        call = Call(self, [op], None, after(timeout), progress)
        _, response = call.run()
        return self._following(response.tensor, call.link)

    def get(self, name: str, *, timeout: float | None = None) -> RemoteTensor:
        """Returns a tensor that follows `name`. No values are fetched."""
        return self._following(*_names.find(self._fleet, checked_name(name), after(timeout)))

    def list(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[RemoteTensor]:
        """Returns the tensors whose names begin with `prefix`, in order of name."""
        found = _names.listing(self._fleet, prefix, after(timeout))
        return [self._following(*each) for each in found]

    def delete(self, tensor: str | RemoteTensor, /, *, timeout: float | None = None) -> None:
        """Deletes a name, or frees an unnamed tensor. Calls in flight are not affected."""
        deadline = after(timeout)
        if not isinstance(tensor, RemoteTensor):
            _names.delete(self._fleet, checked_name(tensor), deadline)
        elif tensor._follows:
            _names.delete(self._fleet, tensor._source.stored.name, deadline)
        else:
            request = messages.DeleteTensorRequest(tensor=tensor._source.key())
            self._holder(tensor._source, deadline).call("delete_tensor", request, deadline)

    def empty(self, shape: int | Iterable[int], dtype: npt.DTypeLike = np.float64) -> Array:
        """Returns an uninitialised array that, on the local lane, the server uses in place.

        Making one is slow, so reuse it. On the gRPC lane it is an ordinary array.
        """
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if any(size < 0 for size in sizes):
            raise InvalidArgument(f"shape is {sizes}; sizes must be 0 or more")
        element = element_type("dtype", dtype)

        def make(link: Link) -> Array:
            # Any daemon on this host can use what another has pinned.
            local = (each for each in self._fleet.serving if isinstance(each.current, LocalLane))
            maker = next(local, link)
            array: Array = maker.attempt(None, lambda lane: lane.empty(sizes, element, None))
            return array

        return self._fleet.on_one(None, make)

    def info(self, *, timeout: float | None = None) -> messages.GetServerInfoResponse:
        """Returns the server's version, devices, limits and use of memory, and the tenant.

        Of several daemons, it describes the one that takes the client's tensors, else the first.
        """
        deadline = after(timeout)
        return self._fleet.on_one(deadline, lambda link: _info(link, deadline))

    def daemons(self, *, timeout: float | None = None) -> dict[str, messages.GetServerInfoResponse]:
        """Returns the `info` of each daemon that answers, by address."""
        deadline = after(timeout)
        self._fleet.refresh(deadline)
        answers = self._fleet.on_all(deadline, lambda link: _info(link, deadline))
        return {link.address: info for link, info in answers.items()}

    @property
    def transport(self) -> str:
        """The lane in use: "local" or "grpc". Of several daemons, that of `info`'s."""
        return self._fleet.on_one(None, lambda link: link.lane(None).transport)

    @property
    def last_report(self) -> messages.Report | None:
        """How this thread's last product, list, gradient, top-k or chain ran. Futures set none."""
        response, _ = getattr(self._last, "call", (None, ()))
        return None if response is None else response.report

    @property
    def last_algorithms(self) -> builtins.list[str]:
        """A token for `algorithm=` from each product and gradient of the `last_report`'s call."""
        response: Any
        response, products = getattr(self._last, "call", (None, ()))
        return [response.results[op].outputs[number].algorithm for op, number in products]

    def close(self) -> None:
        """Frees the client's unnamed tensors, and fails its unfinished calls. Arrays stay valid."""
        self._fleet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call) -> builtins.list[Any]:
        answers, response = call.run()
        self._last.call = response, call.plan.products
        return answers

    def _following(self, info: TensorInfo, link: Link | None) -> RemoteTensor:
        return RemoteTensor(_Source(self, info, link))

    def _refresh(self, source: _Source, deadline: Deadline) -> None:
        info, source.link = _names.find(self._fleet, source.stored.name, deadline)
        source.stored, source.preloaded = Stored.of(info), info.preloaded

    def _holder(self, source: _Source, deadline: Deadline) -> Link:
        """Returns the daemon that has it, or if all have, the one that takes the client's own."""
        fleet = self._fleet
        if (sole := fleet.sole) is not None:
            return sole
        if not source.stored.handle:
            self._refresh(source, deadline)
        link = source.link
        return _names.place(fleet, deadline, named=False) if link is None else fleet.own(link)

    def _hold(self, source: _Source, timeout: float | None) -> _Source:
        deadline = after(timeout)
        return hold(self, self._holder(source, deadline), source, deadline)

    def _fetch(
        self, tensor: RemoteTensor, timeout: float | None, progress: Progress | None
    ) -> Array:
        op: Op = _ops.copy, {"tensor": tensor}
        results, _ = Call(self, [op], None, after(timeout), progress).run()
        return np.asarray(results[0])


def _info(link: Link, deadline: Deadline) -> messages.GetServerInfoResponse:
    link.janitor.sweep(deadline)
    request = messages.GetServerInfoRequest()
    response: messages.GetServerInfoResponse = link.call("get_server_info", request, deadline)
    return response


def _product(index: int, product: Product) -> Op:
    match product:
        case (a, b):
            return _products.matmul, {"a": a, "b": b}
        case (a, b, dict(options)):
            return _products.matmul, {**options, "a": a, "b": b}
    raise TypeError(f"products[{index}] must be (a, b) or (a, b, options), with options a dict")
