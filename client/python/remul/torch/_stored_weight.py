"""An offloaded weight, and the torch tensor that stands for it in a model's code."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from remul._base.arrays import Array
from remul._request.operands import as_array
from remul.client import Client
from remul.errors import NotFound
from remul.tensor import RemoteTensor
from remul.torch._tensors import as_tensor, same_bits, torch_type


class Slot:
    """One weight on the server, which all the layers that are tied to it share."""

    def __init__(self, client: Client, device: int, path: str, stored: RemoteTensor) -> None:
        self.client = client
        self.device = device
        self.path = path
        self.stored = stored
        # Kept once the model's own code has computed with the values.
        self.host_copy: torch.Tensor | None = None
        self._tied_on_host: list[torch.Tensor] = []

    def tie(self, module: torch.nn.Module, key: str) -> None:
        """Makes load_state_dict keep this equal to a tensor of a module that stays on the host."""
        self._tied_on_host.append(getattr(module, key))
        module.register_load_state_dict_post_hook(lambda own, _: self.replace(getattr(own, key)))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[RemoteTensor]:
        try:
            yield self.stored
        except NotFound as error:
            raise self.lost() from error

    def lost(self) -> NotFound:
        return NotFound(
            f"the offloaded weights are lost, such as {self.path}: the server has restarted, or "
            "their client was disconnected; call load_state_dict, or build the model anew"
        )

    def fetch(self) -> torch.Tensor:
        with self.in_use() as stored:
            return as_tensor(stored)

    def on_host(self) -> torch.Tensor:
        if self.host_copy is None or self.stored._follows:  # A name may hold new values.
            with torch.inference_mode(False):
                self.host_copy = self.fetch()
            if self.host_copy.ndim > 1:
                warnings.warn(
                    "the model's code computes with an offloaded weight itself, so a copy stays "
                    "on the host; remul.torch.on_host(model) tells which",
                    stacklevel=1,
                )
        return self.host_copy

    def replace(self, values: torch.Tensor) -> None:
        """Stores new values for this model alone, unless they are those of a shared copy."""
        values = values.detach().to("cpu", torch_type(self.stored.dtype))
        with contextlib.suppress(NotFound):
            if self.stored.name is not None and same_bits(values, self.fetch()):
                return
        self.stored, self.host_copy = self.client.put(values, device=self.device), None
        for tied in self._tied_on_host:
            tied.detach().copy_(values)


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


class StoredWeight(torch.Tensor):
    """A read-only tensor, or a view of one, whose values are on the server.

    Its shape and type cost nothing. Any computation with it runs on the host.
    """

    slot: Slot
    # Gives this view of the whole weight's values.
    _select: Callable[[torch.Tensor], torch.Tensor]

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def of(cls, slot: Slot) -> Self:
        like = torch.empty(slot.stored.shape, dtype=torch_type(slot.stored.dtype), device="meta")
        return cls._view(slot, like, _whole)

    @classmethod
    def _view(
        cls, slot: Slot, like: torch.Tensor, select: Callable[[torch.Tensor], torch.Tensor]
    ) -> Self:
        with torch.inference_mode(False):  # A view must be of the same kind as its base.
            view: Self = torch.Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device="cpu",
            )
        view.slot, view._select = slot, select
        return view

    @property
    def stored(self) -> RemoteTensor:
        """The whole weight, also of a view."""
        return self.slot.stored

    @property
    def is_whole(self) -> bool:
        return self._select is _whole

    def fetch(self) -> torch.Tensor:
        """Returns the values as a plain tensor."""
        return self._select(self.slot.fetch())

    def numpy(self, *, force: bool = False) -> Array:
        return as_array("the weight", self)

    def tolist(self) -> Any:
        return self.fetch().tolist()

    def __repr__(self) -> str:
        return f"StoredWeight(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __setattr__(self, name: str, value: object) -> None:
        if name == "data":
            self._refuse_change()
        super().__setattr__(name, value)

    def _refuse_change(self) -> NoReturn:
        raise RuntimeError(
            f"{self.slot.path} is on the server, and cannot be changed in place; give new values "
            "to load_state_dict"
        )

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for place, parameter in enumerate(op._schema.arguments):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                for given in tree_leaves(
                    args[place] if place < len(args) else kwargs.get(parameter.name)
                ):
                    if isinstance(given, cls):
                        given._refuse_change()
        # Inference mode leaves ops whole that may or may not be views, such as `to`.
        if (parts := op.decompose(*args, **kwargs)) is not NotImplemented:
            return parts
        if op.is_view and isinstance(args[0], cls):
            return args[0]._viewed(lambda tensor: op(tensor, *args[1:], **kwargs))
        args, kwargs = tree_map_only(cls, lambda x: x._select(x.slot.on_host()), (args, kwargs))
        return op(*args, **kwargs)

    def _viewed(self, op: Callable[[torch.Tensor], Any]) -> Any:
        """Returns the view or views that `op` makes, which are as read-only as this."""
        whole = torch.empty(self.stored.shape, dtype=torch_type(self.stored.dtype), device="meta")
        likes = op(self._select(whole))

        def view(index: int, like: torch.Tensor) -> torch.Tensor:
            return self._view(self.slot, like, lambda x: tree_leaves(op(self._select(x)))[index])

        views = [view(*each) for each in enumerate(tree_leaves(likes))]
        return views[0] if isinstance(likes, torch.Tensor) else views
