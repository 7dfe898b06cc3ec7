"""Groups of Python processes that work at the same time."""

import gc
import multiprocessing
import os
import traceback
import types

from . import host

CONTEXT = multiprocessing.get_context("forkserver")


def serve(pipe, environment):
    gc.freeze()  # Else a collection would walk, and so copy, all that was inherited.
    os.environ.update(environment)
    state = types.SimpleNamespace()
    while request := pipe.recv():
        function, arguments = request
        try:
            pipe.send((function(state, *arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Processes:
    # Forking from a process that has imported PyTorch, but not started CUDA, saves seconds each.
    # This counts until the first is started.
    with_torch = host.HAS_GPU

    def __init__(self, count, environment=()):
        CONTEXT.set_forkserver_preload([f"{__package__}.rows", *["torch"] * self.with_torch])
        self._pipes, self._processes = [], []
        for _ in range(count):
            ours, theirs = CONTEXT.Pipe()
            with theirs:
                process = CONTEXT.Process(target=serve, args=(theirs, dict(environment)))
                process.start()
            self._pipes.append(ours)
            self._processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            if process.is_alive():
                pipe.send(None)
        for process in self._processes:
            process.join()

    def map(self, function, tasks):
        """Runs `function(state, *task)` in one process for each task, all at once.

        `state` is a namespace that the process keeps.
        """
        pipes = self._pipes[: len(tasks)]
        for pipe, task in zip(pipes, tasks, strict=True):
            pipe.send((function, task))
        results, errors = zip(*(pipe.recv() for pipe in pipes), strict=True)
        for error in filter(None, errors):
            raise RuntimeError(f"{error.splitlines()[-1]}\n{error}")
        return results
