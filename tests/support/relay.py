"""A network that a test can break."""

import contextlib
import socket
import threading


class Relay:
    """Passes TCP connections on to a daemon, and can break them."""

    def __init__(self, daemon):
        host, port = daemon.address.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends = []
        self._down = False
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.accepted = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self._down:
                    client.close()
                    continue
                pair = client, socket.create_connection(self._target)
                self._ends += pair
                self.accepted += 1
                for ends in pair, pair[::-1]:
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def cut(self):
        for end in list(self._ends):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def down(self):
        """Cuts the connections, and hangs up on new ones meanwhile."""
        self._down = True
        self.cut()
        try:
            yield
        finally:
            self._down = False

    def close(self):
        self._ends.append(self._listener)
        self.cut()
        for end in self._ends:
            end.close()
