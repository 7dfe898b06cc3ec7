"""How a client and its server know each other: TLS, and the bearer token."""

import codecs
import os
import re
import ssl
from pathlib import Path
from typing import NoReturn

import grpc

from remul.credentials import Tls
from remul.errors import InvalidArgument

_VARIABLES = "REMUL_TLS_CA", "REMUL_TLS_CERT", "REMUL_TLS_KEY"


class Credentials:
    """The `token` and `tls` of `connect`, checked and with their defaults."""

    def __init__(self, token: str | None, tls: bool | Tls | None) -> None:
        self.token = _checked_token(token)
        if tls is None:
            tls = any(map(os.environ.get, _VARIABLES))
        if not isinstance(tls, bool | Tls):
            raise TypeError(f"tls is of type {type(tls).__name__}; give a bool or a remul.Tls")
        settings = Tls() if tls is True else tls
        self.tls = _load(settings) if settings else None
        self.server_name = settings.server_name if settings else None


def _checked_token(token: str | None) -> str:
    source = "token"
    if token is None:
        source, token = "$REMUL_TOKEN", os.environ.get("REMUL_TOKEN", "")
    if not isinstance(token, str):
        raise TypeError(f"token is of type {type(token).__name__}; give a str")
    token = token.removeprefix("\ufeff").strip()
    if not re.fullmatch("[!-~]{0,1024}", token):  # gRPC would log one that it cannot send.
        raise InvalidArgument(f"{source} must be one word of up to 1024 visible ASCII characters")
    return token


def _load(tls: Tls) -> grpc.ChannelCredentials:
    ca, cert, key = (
        given or os.environ.get(variable) or None
        for given, variable in zip((tls.ca, tls.cert, tls.key), _VARIABLES, strict=True)
    )
    if (cert is None) != (key is None):
        raise InvalidArgument("a TLS cert and its key go together, but only one is given")
    # With None, as on a system that has no such file, gRPC takes the roots that it ships.
    ca = ca or ssl.get_default_verify_paths().cafile
    roots, chain, secret = _read("ca", ca), _read("cert", cert), _read("key", key)

    def refuse_passphrase() -> NoReturn:
        raise InvalidArgument(f"the TLS key {key} has a passphrase; give one without")

    # gRPC says of a bad file only that it cannot connect.
    checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca is not None:
            checker.load_verify_locations(ca)
    except ssl.SSLError:
        raise InvalidArgument(f"the TLS ca {ca} holds no certificate in PEM form") from None
    try:
        if cert is not None:
            checker.load_cert_chain(cert, key, refuse_passphrase)
    except ssl.SSLError:
        raise InvalidArgument(
            f"the TLS cert {cert} and key {key} are not a certificate and its own key, in PEM form"
        ) from None
    return grpc.ssl_channel_credentials(roots, secret, chain)


def _read(role: str, path: str | os.PathLike[str] | None) -> bytes | None:
    if path is None:
        return None
    if "-----BEGIN" in str(path):  # It may be a key, which no message may repeat.
        raise InvalidArgument(f"the TLS {role} is PEM text; give the path of its file")
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise InvalidArgument(f"cannot read the TLS {role} {path}: {error.strerror}") from None
