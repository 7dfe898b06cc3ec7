"""Decides which of a call's arrays travel in its messages."""

import collections
from typing import Any

from remul._base.arrays import DType, Shape
from remul._base.layout import write_layout
from remul._request.prepared import Packing, PreparedCall, TooLarge, follow
from remul.v1.gemm_service_pb2 import ExecuteStreamRequest

# With more in either direction, carriers beat messages, for all their extra round trips.
_MESSAGE_BYTES = 2 << 20
# What the messages of such a call still hold.
_SMALL_BYTES = 256 << 10
# The same as the first for one array that goes by an upload, which takes longer to set up.
_UPLOAD_BYTES = 4 << 20
# More than the layout and framing of one tensor take.
_FIELD_BYTES = 256
_LENGTH_BYTES = 4


class Route:
    """A call's request, but for the values of the arrays that travel in it."""

    def __init__(self, call: PreparedCall, max_message_bytes: int, carriers: bool) -> None:
        """`carriers` says that the server has ExecuteStream."""
        fields = len(call.inputs) + len(call.kept) + call.output_count
        room = max_message_bytes - call.request.ByteSize() - _FIELD_BYTES * (fields + 4)
        room -= _LENGTH_BYTES * call.sequences
        if room < 0 and call.lengths:
            raise TooLarge(f"the call does not fit a message of {max_message_bytes} bytes")
        self.request = call.new_request()
        inputs: dict[Packing, int] = collections.Counter()
        for each in call.inputs:
            inputs[each.packing] += each.packing.nbytes
            each.write_packed(follow(self.request, each.path).layout)
        ids = sum(inputs.pop(packing, 0) for packing in call.ids)
        if ids and ids > room:
            raise TooLarge(
                f"a sequence's ids do not fit the server's messages of {max_message_bytes} "
                "bytes; give lengths, or make several calls"
            )
        outputs = {index: output.nbytes for index, output in enumerate(call.outputs)}
        most = room
        if carriers and max(sum(inputs.values()), sum(outputs.values())) > _MESSAGE_BYTES:
            most = _SMALL_BYTES
        # The inputs, and the indices of the outputs, that travel outside the messages.
        self.sent: list[Packing] = []
        self.received: list[int] = []
        if not call.in_messages:
            self.sent = _overflow(inputs, min(most, room - ids))
            self.received = _overflow(outputs, min(most, room))
        elif max(sum(inputs.values()), sum(outputs.values())) > room:
            raise TooLarge(f"the call does not fit a message of {max_message_bytes} bytes")
        self.streamed = bool(self.sent or self.received)
        numbers = {packing: number for number, packing in enumerate(self.sent)}
        self.inline = [each for each in call.inputs if each.packing not in numbers]
        for index in outputs.keys() - set(self.received):
            follow(self.request, call.outputs[index].path).inline_data = True
        self.nbytes = sum(each.nbytes for each in (*inputs, *call.ids)) + sum(outputs.values())
        if self.streamed and carriers and call.method == "execute":
            self._name_arrays(call, numbers)

    @classmethod
    def of(cls, call: PreparedCall, max_message_bytes: int, carriers: bool) -> "Route":
        key = cls, max_message_bytes, carriers
        return call.derived.get(key) or call.remember(
            key,
            cls(call, max_message_bytes, carriers),
            1024 * (len(call.inputs) + call.output_count),
        )

    def _name_arrays(self, call: PreparedCall, numbers: dict[Packing, int]) -> None:
        """Makes the request an ExecuteStreamRequest, whose arrays are `sent` and `received`."""
        self.request = ExecuteStreamRequest(execute=self.request)
        for packing in self.sent:
            add_array(self.request, packing.dtype, packing.shape)
        for path, packing, _ in call.inputs:
            if packing in numbers:
                follow(self.request.execute, path).array = numbers[packing]
        for output in (call.outputs[index] for index in self.received):
            field = follow(self.request.execute, output.path)
            field.array = add_array(self.request, output.wire_dtype, output.shape)


def add_array(request: ExecuteStreamRequest, dtype: DType, shape: Shape) -> int:
    """Lists an array without its axes of size 1, and returns its index."""
    write_layout(request.arrays.add(), dtype, tuple(size for size in shape if size != 1))
    return len(request.arrays) - 1


def _overflow(sizes: dict[Any, int], room: int) -> list[Any]:
    """Returns the keys that are left once the smallest have filled `room`."""
    left, total = set(), 0
    for key, nbytes in sorted(sizes.items(), key=lambda item: item[1]):
        total += nbytes
        if nbytes and (nbytes > _UPLOAD_BYTES or total > room):
            left.add(key)
    return [key for key in sizes if key in left]
