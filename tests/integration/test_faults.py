"""The real daemon on a device that stalls or fails on command."""

import signal
import subprocess
import time

import numpy as np
import pytest
from reference import assert_same, whole
from remuld import PATIENCE, REMULD, eventually
from wire import PRODUCT, Grpc, Local

import remul


@pytest.mark.parametrize("fault", ["allocation", "launch"])
def test_a_passing_fault_fails_calls_and_leaks_nothing(start_on_fake_gpu, device, lane, fault):
    daemon = start_on_fake_gpu("--lease-grace-ms", 0)
    before, a, tall = daemon.holdings(), whole((70, 70)), whole((300_000, 4))
    with daemon.connect(lane) as client:
        w = client.put(a, "w")
        calls = [
            lambda: client.put(a, "w"),
            lambda: client.put(tall),
            lambda: client.append("w", np.tile(a, (4, 1))),
            lambda: client.matmul(a, w, keep=True),
            lambda: client.matmul(a, w, top_k=2, keep=True),
        ]
        if fault == "launch":
            calls += [
                w.numpy,
                lambda: a @ w,
                lambda: client.submit(tall, a[:4, :4]).result(PATIENCE),
            ]
        with device.failing(fault):
            for call in calls:
                with pytest.raises(remul.Error, match="failed on command"):
                    call()
        assert_same(a @ w, a @ a)
        w.delete()
    eventually(daemon.holdings, equals=before)


@pytest.mark.parametrize("cores", [2, 8])
def test_a_lost_device_fails_waiting_calls_and_ends_the_daemon(
    start_on_fake_gpu, device, lane, cores
):
    daemon, a = start_on_fake_gpu(cores=cores), whole((8, 8))
    with daemon.connect(lane) as client:
        w = client.put(a)
        device.set("stalled")
        futures = [client.submit(a, w) for _ in range(8)]
        daemon.wait_for_jobs(8)
        device.set("lost")
        for future in futures:
            with pytest.raises(remul.Unavailable):
                future.result(PATIENCE)
        assert daemon.wait() == 1
    assert "device 0 is lost: the device failed on command" in daemon.log()


def test_calls_whose_deadlines_pass_in_the_queue_never_run(start_on_fake_gpu, device):
    daemon = start_on_fake_gpu("--no-merge")
    with Local(daemon) as local, Grpc(daemon) as remote:
        remote.call("Execute", PRODUCT)
        before, flops = daemon.holdings(), daemon.metric("remul_flops_total")
        with device.failing("stalled"):
            # These fill the device, so that the rest must wait.
            running = [remote.start("Execute", PRODUCT) for _ in range(32)]
            daemon.wait_for_jobs(32)
            for _ in range(10):
                for _ in range(200):
                    local.send(f"timeout_us: 5000 execute {{ {PRODUCT} }}")
                late = [remote.start("Execute", PRODUCT, timeout=0.05) for _ in range(100)]
                assert {local.receive().error.code for _ in range(200)} == {4}
                assert {call.code().name for call in late} == {"DEADLINE_EXCEEDED"}
            # A caller sees its deadline pass before the daemon does.
            daemon.wait_for_jobs(32)
            cancelled = [remote.start("Execute", PRODUCT) for _ in range(10)]
            daemon.wait_for_jobs(42)
            for call in cancelled:
                call.cancel()
            daemon.wait_for_jobs(32)
        assert all(len(list(call)) == 1 for call in running)
        eventually(daemon.holdings, equals=before)
        assert daemon.metric("remul_flops_total") == 33 * flops


@pytest.mark.parametrize(("flag", "value"), [("--queue-memory", 1 << 20), ("--queue-depth", 100)])
def test_a_flood_is_refused_and_leaves_room_for_others(start_on_fake_gpu, device, flag, value):
    def refused():
        return int(daemon.metric("remul_calls_total", status="RESOURCE_EXHAUSTED"))

    daemon = start_on_fake_gpu(flag, value)
    with Local(daemon) as flood, Grpc(daemon) as other:
        with device.failing("stalled"):
            for _ in range(500):
                flood.send(f"execute {{ {PRODUCT} }}")
            eventually(lambda: refused() + daemon.metric("remul_queue_jobs"), equals=500)
            admitted = 500 - refused()
            errors = [flood.receive().error for _ in range(500 - admitted)]
            assert 0 < admitted < 500
            assert all(flag in error.message and error.retry_ms for error in errors)
            assert 0 < daemon.metric("remul_memory_bytes", budget="queue") <= 1 << 20
            call = other.start("Execute", PRODUCT)
            daemon.wait_for_jobs(admitted + 1)
        assert next(call).results
        assert all(flood.receive().execute.results for _ in range(admitted))


def test_sigterm_under_load_turns_unhealthy_and_answers_what_was_accepted(
    start_on_fake_gpu, device, lane
):
    daemon, a = start_on_fake_gpu(), whole((20, 8, 8))
    with daemon.connect(lane) as client, Grpc(daemon) as late:
        w = client.put(a[0])
        assert daemon.page("/healthz") == (200, "serving\n")
        with device.failing("stalled"):
            futures = [client.submit(each, w) for each in a]
            daemon.wait_for_jobs(20)
            daemon.signal(signal.SIGTERM)
            eventually(lambda: daemon.page("/healthz")[0], equals=503)
            eventually(lambda: late.failure("Execute")[0], equals="UNAVAILABLE")
            not_serving = b"\x08\x02"
            assert late.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == not_serving
        assert_same(np.array([future.result(PATIENCE) for future in futures]), a @ a[0])
        assert daemon.wait() == 0


@pytest.mark.parametrize("cores", [2, 8])
def test_health_checks_fail_for_as_long_as_the_device_is_stuck(start_on_fake_gpu, device, cores):
    def checks():
        def probe(*flags):
            return subprocess.run([REMULD, "--probe", *flags], capture_output=True).returncode

        page = daemon.page("/healthz")[0]
        return page, probe("--listen", daemon.address), probe("--socket", daemon.socket)

    daemon, a = start_on_fake_gpu("--stall-ms", 300, cores=cores), whole((8, 8))
    with daemon.connect("local") as client:
        with device.failing("stalled"):
            time.sleep(0.6)  # Without work, it cannot be stuck.
            assert checks() == (200, 0, 0)
            future = client.submit(a, a)
            eventually(checks, equals=(503, 1, 1))
        assert_same(future.result(PATIENCE), a @ a)
        eventually(checks, equals=(200, 0, 0))
    assert "--stall-ms" in daemon.log()
