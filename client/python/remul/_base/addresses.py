"""The addresses that a user gives, and those that their names stand for."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable
from typing import NamedTuple

from remul.errors import InvalidArgument, Unavailable

DEFAULT_ADDRESS = "localhost:7365"

_FORM = re.compile(r"(?:\[([\w:.%-]+)\]|([\w.-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int
    # The host as the user gave it, which a certificate must name.
    given_host: str

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_name(self) -> bool:
        """Whether it may stand for several daemons, or for other ones later."""
        try:
            ipaddress.ip_address(self.host)
        except ValueError:
            return self.host != "localhost"
        return False

    def resolve(self) -> list["Address"]:
        if not self.is_name:
            return [self]
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"cannot resolve {self}: {error}") from None
        return [Address(str(where[0]), int(where[1]), self.host) for *_, where in found]


def parse(given: str | Iterable[str] | None) -> list[Address]:
    """Returns one address or more. Each text may hold several, with commas between them."""
    if given is None or (isinstance(given, str) and not given.strip()):
        given = os.environ.get("REMUL_ADDRESS", "").strip() or DEFAULT_ADDRESS
    text = given if isinstance(given, str) else ",".join(given)
    addresses = []
    for item in filter(None, map(str.strip, text.split(","))):
        parts = _FORM.fullmatch(item)
        if parts is None or not 0 < int(parts[3]) < 1 << 16:
            raise InvalidArgument(f"the address {item!r} is not HOST:PORT, as in {DEFAULT_ADDRESS}")
        host = parts[1] or parts[2].lower()
        addresses.append(Address(host, int(parts[3]), host))
    if not addresses:
        raise InvalidArgument("the list of addresses is empty")
    return list(dict.fromkeys(addresses))
