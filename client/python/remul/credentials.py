"""The settings of TLS."""

import dataclasses
import os

_Path = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tls:
    """The settings of TLS. The files are PEM, and are read by `connect`.

    Attributes:
        ca: The authorities to trust. Default: $REMUL_TLS_CA, else the system's.
        cert, key: The client's own, for a server that asks for them. Default: $REMUL_TLS_CERT
            and $REMUL_TLS_KEY.
        server_name: What the server's certificate must name. Default: the address's host.
    """

    ca: _Path | None = None
    cert: _Path | None = None
    key: _Path | None = None
    server_name: str | None = None
