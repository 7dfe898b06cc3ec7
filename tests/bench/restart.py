"""How quickly a daemon loads its data folder, when none of that is in the page cache."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import remuld

from .figures import Figure, median_figure
from .operands import random_array

TENSORS, SHAPE = 16, (8192, 4096)


def evict(files):
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read(files):
    buffer = bytearray(2 << 20)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def tensors(client, values):
    """Stores the values TENSORS times, and returns a function that reads them back."""
    for number in range(TENSORS):
        client.put(values + number, str(number))
    return lambda number: client.get(str(number)).numpy()


def index(client, values):
    """The same as the rows of an index, with 512 elements each."""
    rows = values.reshape(-1, 512)
    stored, ids = client.create_index("index", 512), np.arange(len(rows))
    for number in range(TENSORS):
        stored.upsert(ids + number * len(ids), rows + number)
    return lambda number: stored.fetch(ids + number * len(ids)).reshape(SHAPE)


def loading(store=tensors):
    """remul's time is that of its whole start. The folder is under $TMPDIR."""
    values, rates = random_array(SHAPE, "f32", 1), {"remul": [], "reading": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(
            remuld.Daemon("--data-dir", folder, "--log-level", "warning", devices="cpu")
        ) as daemon,
        daemon.connect() as client,
    ):
        read_back = store(client, values)
        files = sorted(Path(folder, "files").iterdir())
        for _ in range(3):
            daemon.stop()
            for name, run in ("reading", lambda: read(files)), ("remul", daemon.start):
                evict(files)
                start = time.perf_counter()
                run()
                seconds = time.perf_counter() - start
                rates[name].append(Figure(TENSORS * values.nbytes / seconds / 1e9))
        for number in range(TENSORS):
            np.testing.assert_array_equal(read_back(number), values + number)
    return {name: median_figure(figures) for name, figures in rates.items()}
