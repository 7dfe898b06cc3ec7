"""Makes certificates for a test, with the openssl command."""

import subprocess
from pathlib import Path
from typing import NamedTuple


class Identity(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """A certificate authority whose files lie in `folder`. Clients trust it by `cert`."""

    def __init__(self, folder, name="authority"):
        self._folder = Path(folder)
        self.cert, self._key = self._make(name, "-addext", "basicConstraints=critical,CA:TRUE")

    def issue(self, name, hosts="DNS:localhost,IP:127.0.0.1"):
        """Returns the files of a server or a client. `hosts` is a subjectAltName."""
        signer = "-CA", self.cert, "-CAkey", self._key
        leaf = "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={hosts}"
        return self._make(name, *signer, *leaf)

    def server_flags(self, hosts="DNS:localhost,IP:127.0.0.1"):
        """Returns the flags of a daemon with a new certificate."""
        cert, key = self.issue("server", hosts)
        return "--tls-cert", str(cert), "--tls-key", str(key)

    def _make(self, name, *options):
        made = Identity(self._folder / f"{name}.pem", self._folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-noenc"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", made.cert, "-keyout", made.key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return made
