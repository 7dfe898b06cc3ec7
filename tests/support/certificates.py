"""Makes certificates for a test, with the openssl command."""

import subprocess
import time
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

    def issue(self, name, hosts="DNS:localhost,IP:127.0.0.1", key="P-256"):
        """Returns the files of a server or a client. `hosts` is a subjectAltName."""
        signer = "-CA", self.cert, "-CAkey", self._key
        leaf = "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={hosts}"
        return self._make(name, *signer, *leaf, key=key)

    def set_dates(self, cert, start, end):
        """Signs a certificate anew, to be valid between two times in seconds from now."""
        index, config = self._folder / "index", self._folder / "ca.cnf"
        index.write_text("")
        config.write_text(
            f"[ca]\ndefault_ca = own\n[own]\ndatabase = {index}\nrand_serial = yes\n"
            "default_md = sha256\ncopy_extensions = copy\npolicy = any\n[any]\nCN = supplied\n"
        )
        request = cert.with_suffix(".csr")
        command = ["openssl", "x509", "-x509toreq", "-copy_extensions", "copy", "-in", cert]
        command += ["-key", cert.with_suffix(".key"), "-out", request]
        subprocess.run(command, check=True, capture_output=True)
        command = ["openssl", "ca", "-batch", "-notext", "-config", config, "-outdir", self._folder]
        command += ["-cert", self.cert, "-keyfile", self._key, "-in", request, "-out", cert]
        for flag, seconds in ("-startdate", start), ("-enddate", end):
            command += [flag, time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + seconds))]
        subprocess.run(command, check=True, capture_output=True)

    def server_flags(self, hosts="DNS:localhost,IP:127.0.0.1"):
        """Returns the flags of a daemon with a new certificate."""
        cert, key = self.issue("server", hosts)
        return "--tls-cert", str(cert), "--tls-key", str(key)

    def _make(self, name, *options, key="P-256"):
        made = Identity(self._folder / f"{name}.pem", self._folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-noenc"]
        command += ["-newkey"]
        command += ["ec", "-pkeyopt", f"ec_paramgen_curve:{key}"] if key[:2] == "P-" else [key]
        command += ["-out", made.cert, "-keyout", made.key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return made
