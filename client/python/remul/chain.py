"""Chains: several ops in one request, of which later ones read the results of earlier ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Protocol, Unpack

import numpy.typing as npt

from remul._base.arrays import Array
from remul._base.progress import Progress
from remul._cluster.call import PendingCall
from remul._cluster.cluster import Cluster
from remul._request import ops, products
from remul._request.cache import Op
from remul._request.options import (
    GradientOptions,
    MatmulOptions,
    ProductOptions,
    gradient_arguments,
)
from remul._request.prepared import Earlier, Results
from remul._request.viewable import Viewable
from remul._request.views import Step
from remul.errors import InvalidArgument


class _Client(Protocol):
    _cluster: Cluster


class Pending(Viewable):
    """A result of a chain's step, or a view of one. Later steps take it wherever a tensor goes."""

    __slots__ = ("_owner", "_place")
    __iter__ = None  # It has no length yet, so indexing would never end.

    def __init__(self, owner: object, place: Earlier) -> None:
        self._owner = owner
        self._place = place

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("a chain's result has no values outside it; ask chain.run for them")

    def __repr__(self) -> str:
        return f"Pending(step={self._place.step})"

    def _after(self, step: Step) -> Pending:
        return Pending(self._owner, self._place._replace(recipe=(*self._place.recipe, step)))


class Steps:
    """Builds a chain. Nothing is checked or sent until it runs. Not for several threads at once."""

    def __init__(self, client: _Client) -> None:
        self._cluster = client._cluster
        self._ops: list[Op] = []

    def matmul(
        self, a: npt.ArrayLike, b: npt.ArrayLike, /, **options: Unpack[MatmulOptions]
    ) -> Pending:
        """Adds a `Client.matmul`."""
        return self._add(products.matmul, {**options, "a": a, "b": b}, 1)[0]

    def matmul_backward(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        grad: npt.ArrayLike,
        /,
        *,
        da: bool | GradientOptions = True,
        db: bool | GradientOptions = True,
        **options: Unpack[ProductOptions],
    ) -> tuple[Any, Any]:
        """Adds a `Client.matmul_backward`. Each gradient is a Pending, or None if not wanted."""
        arguments = {**options, "a": a, "b": b, "grad": grad, **gradient_arguments(da=da, db=db)}
        first, second = self._add(products.matmul_backward, arguments, 2)
        return first if arguments["da"] else None, second if arguments["db"] else None

    def top_k(self, tensor: npt.ArrayLike, k: int, /) -> tuple[Pending, Pending]:
        """Adds a `Client.top_k`."""
        values, indices = self._add(ops.top_k, {"tensor": tensor, "k": k}, 2)
        return values, indices

    def copy(self, tensor: npt.ArrayLike, /) -> Pending:
        """Adds a packed copy: of a view, to reshape it, or of an array, to keep it."""
        return self._add(ops.copy, {"tensor": tensor}, 1)[0]

    def _add(
        self, kind: Callable[..., Results], arguments: dict[str, Any], outputs: int
    ) -> list[Pending]:
        for name, value in arguments.items():
            if name in ("keep", "da.keep", "db.keep", "save", "top_k"):
                raise TypeError(
                    f"a step of a chain takes no {name}; use chain.top_k, chain.copy and "
                    "chain.run(keep=...)"
                )
            if isinstance(value, Pending):
                arguments[name] = self._place_of(value)
        step = len(self._ops)
        self._ops.append((kind, arguments))
        return [Pending(self, Earlier(step, number, ())) for number in range(outputs)]

    def _place_of(self, result: Pending) -> Earlier:
        if not isinstance(result, Pending):
            raise TypeError(
                f"a chain gives the results of its steps, not a {type(result).__name__}"
            )
        if result._owner is not self:
            raise InvalidArgument(f"{result} belongs to another chain")
        return result._place

    def _call(
        self,
        results: tuple[Pending, ...],
        keep: Pending | Iterable[Pending],
        device: int | None,
        timeout: float | None,
        progress: Progress | None,
    ) -> PendingCall:
        if not self._ops:
            raise InvalidArgument("the chain has no steps")
        kept = [keep] if isinstance(keep, Pending) else keep
        wanted = (
            *((self._place_of(result), False) for result in results),
            *((self._place_of(result), True) for result in kept),
        )
        return PendingCall(self._cluster, self._ops.copy(), device, timeout, progress, wanted)


class Chain(Steps):
    """A chain, from `Client.chain`. It may run again, and then reads its arrays anew."""

    def run(
        self,
        *results: Pending,
        keep: Pending | Iterable[Pending] = (),
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> tuple[Any, ...]:
        """Returns an array for each of `results`, and then a RemoteTensor for each of `keep`.

        No other result leaves the device, unless its step has an `out`.
        """
        return tuple(self._call(results, keep, device, timeout, progress).answers()[0])

    def submit(
        self,
        *results: Pending,
        keep: Pending | Iterable[Pending] = (),
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Future[tuple[Any, ...]]:
        """Starts `run` and returns at once, as `Client.submit` does."""
        return self._call(results, keep, device, timeout, progress).submit()
