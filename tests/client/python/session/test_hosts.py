"""The programs that a client lives in: forks from C, web servers, gevent, and Python's own exit."""

import contextlib
import copy
import pickle
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import extras
import pytest
from remuld import PATIENCE, fetch, late_threads

import remul

FORKING_FROM_C = """
import ctypes, os, signal, sys, time, traceback
import numpy as np
import remul

client = remul.connect(sys.argv[1:])
a = np.arange(16.0).reshape(4, 4)
w, out, shared = client.put(a), client.empty((4, 4)), client.empty((4, 4))
shared[...] = a
client.submit(a, w, out=out).result()
client.matmul(np.ones((300_000, 4)), w)

def fork(*children):
    time.sleep(0.2)  # No thread may be waiting for the interpreter, which such a fork cannot mend.
    pids = []
    for child in children:
        if (pid := ctypes.PyDLL(None).fork()) == 0:
            signal.alarm(100)
            child()
            sys.exit(0)  # With finalizers and exit handlers.
        pids.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)
    assert np.array_equal(out, a @ a)
    assert np.array_equal(a @ w, a @ a)
"""


def test_children_forked_from_c_get_their_own_results(daemon):
    script = """
def multiplying(n):
    def child():
        for _ in range(300):
            assert np.array_equal(n * a @ w, n * a @ a)
            assert np.array_equal(client.matmul(shared, w, alpha=n, out=out), n * a @ a)
        assert np.array_equal(client.submit(n * a, w).result(), n * a @ a)
        assert np.all(client.matmul(np.full((300_000, 4), float(n)), w) == n * a.sum(0))
    return child

fork(multiplying(2), multiplying(3))
"""
    daemon.run_script(FORKING_FROM_C + script, daemon.address)


def test_any_call_may_be_the_first_after_a_fork_from_c(daemon):
    script = """
def dropping():
    global client, w
    del client, w

fork(
    lambda: None, dropping, client.close, client.info, client.list, client.daemons, w.snapshot,
    lambda: client.empty(3), lambda: client.transport, lambda: client.submit(a, w).result(),
    lambda: remul.connect(sys.argv[1:]).matmul(shared, shared, out=out),
)
"""
    daemon.run_script(FORKING_FROM_C + script, daemon.address)


def test_a_shared_array_that_siblings_may_have_written_is_refused(daemon):
    script = """
def child():
    shared[...] = 5
    try:
        shared @ w
    except remul.FailedPrecondition as error:
        print(error)

fork(child)
"""
    assert "make it after the fork" in daemon.run_script(FORKING_FROM_C + script, daemon.address)


APPLICATION = """
    import os
    import numpy as np
    import remul

    client = remul.connect()
    w = client.put(np.eye(4))

    def application(environment, start_response):
        x = np.full(4, float(environment["QUERY_STRING"]))
        values = {float(value) for _ in range(30) for value in x @ w}
        start_response("200 OK", [])
        return [f"{os.getpid()} {values}".encode()]
"""
SERVERS = {
    "uwsgi": "uwsgi --master --processes 3 --die-on-term --module app --http-socket fd://{fd}",
    "uwsgi threads": "uwsgi --master -p 3 --threads 2 --die-on-term -w app --http-socket fd://{fd}",
    "gunicorn": "gunicorn --preload --workers 3 --bind fd://{fd} app",
    "gunicorn gevent": "gunicorn --worker-class gevent --workers 3 --bind fd://{fd} app",
}


@pytest.mark.parametrize("server", SERVERS)
def test_web_workers_get_their_own_results(daemon, tmp_path, server):
    extras.need("gevent", "gunicorn", "uwsgidecorators")
    (tmp_path / "app.py").write_text(textwrap.dedent(APPLICATION))
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
        program, *flags = SERVERS[server].format(fd=listener.fileno()).split()
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *flags],
            cwd=tmp_path,
            env=daemon.environment(HOME=str(tmp_path)),
            pass_fds=[listener.fileno()],
        )
        stack.callback(process.wait, PATIENCE)
        stack.callback(process.terminate)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?"
        listener.close()
        workers = set()
        with ThreadPoolExecutor(6) as pool:
            while len(workers) < 2:
                pages = pool.map(fetch, [f"{url}{n}" for n in range(60)], timeout=PATIENCE)
                for n, (_, page) in enumerate(pages):
                    worker, values = page.split(" ", 1)
                    assert values == str({float(n)})
                    workers.add(worker)


def test_gevent(daemon, lane):
    extras.need("gevent")
    script = """
        from gevent import monkey
        monkey.patch_all()
        import faulthandler, sys
        import gevent, numpy as np, remul

        faulthandler.dump_traceback_later(60, exit=True)
        client = remul.connect(transport=sys.argv[1])
        w = client.put(np.eye(4), timeout=30)

        def work(n):
            x = np.full((300_000 if n == 3 else 2, 4), float(n))
            return all(np.array_equal(y, x) for y in (x @ w, client.submit(x, w).result()))

        print(all(each.get() for each in [gevent.spawn(work, n) for n in range(8)]))
    """
    assert daemon.run_script(script, lane) == "True\n"


def test_calls_while_the_program_ends(daemon, lane):
    script = """
        import atexit, sys, threading
        import numpy as np

        def use(when, client):
            x = np.ones((300_000, 4))
            print(when, client.submit(x, client.put(np.eye(4))).result().sum(), flush=True)

        def late():
            threading.main_thread().join()
            import remul
            use("thread", remul.connect(transport=sys.argv[1]))

        atexit.register(lambda: use("handler", client))
        threading.Thread(target=late).start()
        import remul
        client = remul.connect(transport=sys.argv[1])

        class Last:
            def __del__(self, client=client, remul=remul, print=print):
                client.close()
                for call in lambda: client.matmul([2.0], [3.0]), client.info, remul.connect:
                    try:
                        call()
                    except remul.FailedPrecondition as error:
                        print(error)

        last = Last()
    """
    thread, handler, *refusals = daemon.run_script(script, lane).splitlines()
    assert (thread, handler) == ("thread 1200000.0", "handler 1200000.0")
    assert ["interpreter is shutting down" in each for each in refusals] == [True] * 3


def test_a_client_may_first_be_imported_at_exit(daemon, lane):
    script = """
        import atexit, sys

        @atexit.register
        def late():
            import numpy as np, remul
            print(remul.connect(transport=sys.argv[1]).put(np.ones(1 << 20)).numpy().sum())
    """
    assert daemon.run_script(script, lane) == "1048576.0\n"


def test_a_client_works_while_the_interpreter_starts(daemon, lane, tmp_path):
    source = f"""
        import numpy as np, remul
        client = remul.connect(transport={lane!r})
        print(client.submit(np.ones(1 << 20), client.put(np.ones(1 << 20))).result())
    """
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(source))
    path = f"{tmp_path}:{Path(remul.__file__).parents[1]}"
    assert daemon.run_script("", PYTHONPATH=path) == "1048576.0\n"


def test_the_program_may_end_while_its_threads_make_calls(daemon, lane):
    script = """
        import contextlib, sys, threading, time
        import numpy as np, remul

        client = remul.connect(transport=sys.argv[1])

        def work(rows):
            with contextlib.suppress(remul.Error):
                while True:
                    client.matmul(np.ones((rows, 4)), np.eye(4), keep=True).numpy()

        for rows in 1, 1, 300_000:
            threading.Thread(target=work, args=[rows], daemon=True).start()
        time.sleep(0.2)
        client.submit([2.0], [3.0], progress=int.__add__).add_done_callback(
            lambda done: print(done.result())
        )
    """
    assert daemon.run_script(script, lane) == "6.0\n"


def test_the_program_may_end_before_the_clients_threads_have_started(daemon):
    script = """
        import ctypes, sys
        import remul

        # The process outlives its interpreter, for long enough that a late thread would run.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.sleep, 2, None)
        print(remul.connect(transport="local", socket=sys.argv[1]).matmul([2.0], [3.0]))
    """
    # The debug allocator overwrites what is freed, so that a use of it crashes.
    environment = late_threads("python") | {"PYTHONMALLOC": "debug"}
    assert daemon.run_script(script, daemon.socket, **environment) == "6.0\n"


def test_a_client_cannot_be_sent_to_another_process(client):
    for holder in client, client.chain(), remul.aio.Client(client):
        for send in pickle.dumps, copy.deepcopy:
            with pytest.raises(TypeError, match=r"cannot be pickled.*remul\.connect"):
                send(holder)
    assert pickle.loads(b"\x80\x02cremul.credentials\nTls\n.") is remul.Tls
    assert pickle.loads(pickle.dumps(remul.Tls(ca="a"))) == remul.Tls(ca="a")
