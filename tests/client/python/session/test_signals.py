"""Signal handlers that raise, use the client or fork, wherever in a call they run."""

import sys
from pathlib import Path

import pytest
from remuld import WITHOUT_FORK_HANDLERS, eventually, run


@pytest.mark.parametrize(
    ("lane", "disturbance", "rounds"),
    [
        ("local", "interrupt", 40),
        ("local", "alarm", 20),
        ("local", "reenter", 10),
        ("local", "fork", 10),
        ("rings", "interrupt", 40),
        ("rings", "reenter", 10),
        ("rings", "fork", 5),
        ("grpc", "interrupt", 15),
        ("grpc", "interrupt", "200 connected"),
        ("grpc", "alarm", 5),
        ("grpc", "reenter", 3),
        ("grpc", "fork", 2),
    ],
)
def test_disturbances_at_random_points(start_daemon, lane, disturbance, rounds):
    daemon = start_daemon("--lease-grace-ms", "1000")
    idle = daemon.holdings()
    program = Path(__file__).with_name("disturbed.py")
    environment = daemon.environment(**WITHOUT_FORK_HANDLERS)
    run(sys.executable, program, lane, disturbance, *str(rounds).split(), env=environment)
    eventually(daemon.holdings, equals=idle)


def test_repeated_ctrl_c_during_large_products(start_daemon, lane):
    script = """
        import random, signal, sys
        import numpy as np
        import remul

        client = remul.connect(transport=sys.argv[1])
        a, b = np.ones((160_000, 8), np.float32), np.ones((8, 8), np.float32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        delays = random.Random(1)
        for _ in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-4, 0.03))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    client.matmul(a, b)
            except KeyboardInterrupt:
                pass
        print(np.all(client.matmul(a, b, timeout=60) == 8))
    """
    assert start_daemon().run_script(script, lane) == "True\n"


def test_a_handler_fetches_while_a_product_is_awaited(start_daemon, lane):
    script = """
        import os, signal, sys
        import remul

        client, daemon = remul.connect(transport=sys.argv[1]), int(sys.argv[2])
        w = client.put([3.0])

        def handler(*_):
            os.kill(daemon, signal.SIGCONT)
            print(w.numpy())

        signal.signal(signal.SIGALRM, handler)
        os.kill(daemon, signal.SIGSTOP)
        while open(f"/proc/{daemon}/stat").read().split()[2] != "T":
            pass
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        print([2.0] @ w)
    """
    daemon = start_daemon()
    assert daemon.run_script(script, lane, str(daemon.pid)) == "[3.]\n6.0\n"


def test_a_handler_closes_the_client_during_a_call(start_daemon, lane):
    script = """
        import signal, sys
        import remul

        client = remul.connect(transport=sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: client.close())
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            while True:
                client.matmul([2.0], [3.0])
        except (remul.Cancelled, remul.FailedPrecondition) as error:
            print(error)
    """
    assert "closed" in start_daemon().run_script(script, lane)
