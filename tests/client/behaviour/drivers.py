"""The two clients behind the same commands. Each answers "OK", or with an error's text.

A row is 256 f32, which is 1 KiB. A command that gets values checks them.
"""

import contextlib
import socket
import subprocess

import numpy as np
from remuld import BIN_DIR

import remul

WIDTH = 256


class Cpp:
    def __init__(self):
        self._process = subprocess.Popen(
            [BIN_DIR / "behaviour_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        # This client always has an address, so it gets one where nothing listens.
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))

    def do(self, command, *arguments):
        if command == "connect" and arguments[1] is None:
            arguments = arguments[0], f"127.0.0.1:{self._closed.getsockname()[1]}", arguments[2]
        print(command, *arguments, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()

    def close(self):
        self._process.kill()
        self._process.communicate()
        self._closed.close()


class Python:
    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._futures = []

    def do(self, command, *arguments):
        try:
            getattr(self, command)(*arguments)
        except (remul.Error, AssertionError) as error:
            return f"{type(error).__name__}: {error}"
        return "OK"

    def close(self):
        self._stack.close()

    def connect(self, transport, address, socket=None):
        client = remul.connect(address, transport=transport, socket=socket)
        self._client = self._stack.enter_context(client)

    def multiply(self, rows):
        """A product of plain arrays."""
        result = self._client.matmul(full((rows, WIDTH), 2), full((WIDTH, 3), 3))
        assert (result == 6 * WIDTH).all()

    def many(self, count):
        """As many small products with a named tensor, in one call."""
        w = self._client.put(full((4, 4), 1), "w")
        results = self._client.matmul_many([(full((1, 4), i), w) for i in range(count)])
        assert [each.tolist() for each in results] == [[[4 * i] * 4] for i in range(count)]

    def submit(self):
        self._futures.append(self._client.submit(full((1, 1), 2), full((1, 1), 2)))

    def wait(self):
        """For all that were submitted."""
        while self._futures:
            assert self._futures.pop().result() == 4

    def put(self, rows):
        """An unnamed tensor, which the driver keeps."""
        self._tensor = self._client.put(full((rows, WIDTH), 2))

    def drop(self):
        del self._tensor

    def replace(self, rows):
        """A drop, and at once a put."""
        values = full((rows, WIDTH), 2)
        del self._tensor
        self._tensor = self._client.put(values)

    def read(self):
        assert (self._tensor.numpy() == 2).all()

    def fill(self, rows):
        """A product of small operands, into a large `out`."""
        self._out = full((rows, WIDTH), 7)
        self._client.matmul(full((rows, 1), 2), full((1, WIDTH), 3), out=self._out)

    def untouched(self):
        """Fails if the last `out` has changed."""
        assert (self._out == 7).all()


def full(shape, value):
    return np.full(shape, value, np.float32)
