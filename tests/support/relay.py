"""A network that a test can break or slow down."""

import contextlib
import math
import queue
import socket
import threading
import time

# With these in its replies, a daemon looks like one of the release before ExecuteStream.
OLDER = {b"execute_stream": b"EXECUTE_STREAM", b"\x07handles": b"\x07HANDLES"}


class Relay:
    """Passes TCP connections on to a daemon, and can break them."""

    def __init__(self, daemon, round_trip=0.0, bulk="pass", replace=None):
        """`bulk` says what becomes of a connection that is not gRPC's: pass, close or ignore.

        `replace` maps bytes from the daemon to others.
        """
        host, port = daemon.address.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends = []
        self._down = False
        self._delay, self._bulk, self._replace = round_trip / 2, bulk, replace or {}
        self._allowances = {"up": math.inf, "down": math.inf}
        self._cuts_all = True
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.accepted = self.bulk_accepted = 0
        self.bytes = {"up": 0, "down": 0}
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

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
                threading.Thread(target=self._serve, args=pair, daemon=True).start()

    def _serve(self, client, server):
        with client, server, contextlib.suppress(OSError):
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if client.recv(1, socket.MSG_PEEK) == b"r":
                self.bulk_accepted += 1
                while self._bulk == "ignore" and client.recv(1 << 16):
                    pass
                if self._bulk != "pass":
                    return
            back = threading.Thread(target=self._pump, args=(server, client, "down"), daemon=True)
            back.start()
            self._pump(client, server, "up")
            back.join()

    def _pump(self, source, target, way):
        """The end of one side reaches the other only after all that came before it."""
        late = queue.SimpleQueue()

        def deliver():
            with contextlib.suppress(OSError):
                for due, data in iter(late.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    target.sendall(data)

        if self._delay:
            (sender := threading.Thread(target=deliver, daemon=True)).start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                self._allowances[way] -= len(data)
                if self._allowances[way] < 0:
                    self._allowances[way] = math.inf
                    _break(list(self._ends) if self._cuts_all else [source])
                    break
                self.bytes[way] += len(data)
                for old, new in self._replace.items() if way == "down" else ():
                    data = data.replace(old, new)
                if self._delay:
                    late.put((time.monotonic() + self._delay, data))
                else:
                    target.sendall(data)
        if self._delay:
            late.put(None)
            sender.join()
        _break([source, target])

    def cut(self):
        _break(list(self._ends))

    def cut_after(self, nbytes, way, every=True):
        """Once, rather than pass more bytes "up" or "down": every connection, or just that one."""
        self._cuts_all = every
        self._allowances = {"up": math.inf, "down": math.inf, way: nbytes}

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
        self._listener.close()


def _break(ends):
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
