"""The errors of remul: one class for each status code that a server gives."""

from typing import ClassVar


class Error(Exception):
    """A call failed. `code` is the canonical gRPC status code."""

    code: ClassVar[int] = 2


class Cancelled(Error):
    """The call was stopped, as when its client is closed."""

    code = 1


class InvalidArgument(Error, ValueError):
    """The arguments are malformed or do not fit together."""

    code = 3


class DeadlineExceeded(Error):
    """No result came within the timeout."""

    code = 4


class NotFound(Error):
    """The server holds no such tensor."""

    code = 5


class ResourceExhausted(Error):
    """The call is over one of the server's limits, or the server stayed full for too long."""

    code = 8
    # Set if the server was full and ran nothing: the seconds that it asked the client to wait.
    retry_after: float | None = None


class FailedPrecondition(Error):
    """A name holds another generation, or the client cannot make calls in its state."""

    code = 9


class Unimplemented(Error):
    """The server does not offer what was asked for."""

    code = 12


class Internal(Error):
    """The server or its device failed."""

    code = 13


class Unavailable(Error):
    """The server cannot be reached, or is shutting down."""

    code = 14


class Unauthenticated(Error):
    """The server wants a token, and was given none that it knows."""

    code = 16


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_status(code: int, message: str, retry_ms: int = 0) -> Error:
    """Returns the error that stands for a status."""
    error = _BY_CODE.get(code, Error)(message)
    if retry_ms > 0 and isinstance(error, ResourceExhausted):
        error.retry_after = retry_ms / 1000
    return error
