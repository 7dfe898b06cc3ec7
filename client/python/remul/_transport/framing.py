"""The little of protobuf's encoding that is done by hand, to spare large fields a copy."""


def field_header(number: int, length: int) -> bytes:
    """Returns what precedes the `length` bytes of a bytes or message field."""
    return varint(number << 3 | 2) + varint(length)


def varint(value: int) -> bytes:
    encoded = []
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*encoded, value))


def sole_field(message: bytes, number: int) -> memoryview | None:
    """Returns the bytes of field `number`, if `message` consists of nothing else."""
    for size in range(2, min(len(message), 6) + 1):
        if message[:size] == field_header(number, len(message) - size):
            return memoryview(message)[size:]
    return None
