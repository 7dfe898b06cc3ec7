"""Programs that live on the server."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

import numpy.typing as npt

from remul._base.arrays import Array
from remul._base.deadline import after
from remul._base.progress import Progress
from remul._cluster import names
from remul._cluster.cluster import Cluster
from remul._cluster.endpoints import Endpoint
from remul._cluster.program_call import ProgramCall, ProgramSource
from remul._request.programs import ValueInfo
from remul.v1.program_pb2 import ProgramInfo

Inputs = Mapping[str, npt.ArrayLike]


class RemoteProgram:
    """A program on the server. It stands for whatever its name holds at each call.

    Attributes, of which all but the first are as they were when this object was made:
        name: The name that it follows.
        generation: That of the name.
        fingerprint: As given to `Client.put_program`.
        nbytes: The device memory that its constants keep.
        max_length: The most rows in a sequence.
    """

    def __init__(
        self, cluster: Cluster, info: ProgramInfo, daemon: Endpoint, prefix: str = ""
    ) -> None:
        self._source = ProgramSource(cluster, info, daemon, prefix)
        self._info = info
        self.name = info.name
        self.generation = info.generation
        self.fingerprint = info.fingerprint
        self.nbytes = info.bytes
        self.max_length = info.max_length

    @property
    def address(self) -> str:
        """The daemon that has it, as last seen."""
        return self._source.seen[2].address

    @property
    def inputs(self) -> dict[str, ValueInfo]:
        """Each input's `dtype` and `width`, by name. It asks the server, as `outputs` does."""
        return dict(self._source.locate(None).inputs)

    @property
    def outputs(self) -> dict[str, ValueInfo]:
        """Each output's `dtype` and `width`, and whether it is `pooled`, by name."""
        return dict(self._source.locate(None).outputs)

    def __call__(
        self,
        inputs: Inputs | None = None,
        /,
        *,
        lengths: Iterable[int] | None = None,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
        **named: npt.ArrayLike,
    ) -> dict[str, Array]:
        """Sends rows through the program, and returns its outputs by name.

        Args:
            inputs, named: The same number of rows for each input. A dict serves any name.
            lengths: The rows of each sequence. Default: all are one sequence.

        Raises:
            remul.InvalidArgument: Shapes or lengths do not fit, or an id is outside its table.
            remul.NotFound: The name holds no program any more.
        """
        if inputs is not None:
            named = _joined(inputs, named)
        call = ProgramCall(self._source, named, lengths, device, timeout, progress)
        outputs: dict[str, Array] = call.answers()[0]
        return outputs

    def submit(
        self,
        inputs: Inputs | None = None,
        /,
        *,
        lengths: Iterable[int] | None = None,
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
        **named: npt.ArrayLike,
    ) -> Future[dict[str, Array]]:
        """Starts a call and returns at once, as `Client.submit` does."""
        if inputs is not None:
            named = _joined(inputs, named)
        return ProgramCall(self._source, named, lengths, device, timeout, progress).submit()

    def delete(self, *, timeout: float | None = None) -> None:
        """Deletes its name. Calls in flight are not affected."""
        names.delete(self._source.cluster.endpoints, self.name, after(timeout))

    def __repr__(self) -> str:
        return f"RemoteProgram(name={self.name!r}, generation={self.generation})"

    def __reduce__(self) -> Any:
        raise TypeError("a RemoteProgram cannot be pickled; pass its name, for client.program")

    def _restricted(self, prefix: str) -> "RemoteProgram":
        """Returns one that follows the name only to fingerprints that begin with `prefix`."""
        return RemoteProgram(self._source.cluster, self._info, self._source.seen[2], prefix)


def _joined(inputs: Inputs, named: dict[str, npt.ArrayLike]) -> dict[str, npt.ArrayLike]:
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        raise TypeError("a program takes its inputs by name, as in model(x=rows), or in a dict")
    if named and (twice := named.keys() & inputs.keys()):
        raise TypeError(f"the input {min(twice)!r} is given twice")
    return {**inputs, **named}
