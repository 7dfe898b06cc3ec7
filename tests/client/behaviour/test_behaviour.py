"""The table "What both clients do" of docs/protocol.md, row by row, against both."""

import contextlib
import time

import pytest
from drivers import Cpp, Python
from relay import Relay
from remuld import eventually, used_bytes

MIB = 1024  # In rows.


@pytest.fixture(params=[Cpp, Python])
def driver(request, start_daemon):
    with contextlib.closing(request.param()) as made:
        yield made


def ok(driver, *command):
    assert driver.do(*command) == "OK"


def calls(daemon):
    daemon.wait_for_replies()
    return daemon.metric("remul_calls_total", method="Execute", status="OK")


def pinned(daemon):
    return daemon.metric("remul_memory_bytes", budget="pinned")


def test_a_call_goes_to_the_daemon_with_the_fewest_in_flight(driver, start_daemon, lane):
    first, second = start_daemon(), start_daemon()
    ok(driver, "connect", lane, f"{first.address},{second.address}")
    for _ in range(8):
        ok(driver, "multiply", 1)
    assert (calls(first), calls(second)) == (4, 4)

    with first.frozen():
        # One of these stays in flight on the frozen daemon.
        while True:
            before = calls(second)
            ok(driver, "submit")
            time.sleep(0.3)
            if calls(second) == before:
                break
        for _ in range(6):
            ok(driver, "multiply", 1)
    ok(driver, "wait")
    assert calls(second) >= before + 6


def test_a_call_that_pinned_memory_has_no_room_for_goes_by_grpc(driver, start_daemon):
    daemon = start_daemon("--pinned-memory", "48MiB", devices="cpu")
    ok(driver, "connect", "local", daemon.address)
    ok(driver, "multiply", 64 * MIB)
    ok(driver, "put", 64 * MIB)
    ok(driver, "read")
    ok(driver, "connect", "local", None, daemon.socket)
    assert "pinned" in driver.do("multiply", 64 * MIB)


@pytest.mark.parametrize("mebibytes", [128, 129])
def test_a_broken_download_leaves_out_alone_or_says_so(driver, start_daemon, mebibytes):
    with Relay(start_daemon()) as relay:
        relay.cut_after(32 << 20, "down")
        ok(driver, "connect", "grpc", relay.address)
        answer = driver.do("fill", mebibytes * MIB)
    assert answer != "OK"
    if mebibytes == 128:
        assert "partly written" not in answer
        ok(driver, "untouched")
    else:
        assert "may be partly written" in answer


def test_idle_staging_memory_is_freed_after_30_seconds(start_daemon):
    # Both clients wait at once.
    with contextlib.closing(Cpp()) as cpp, contextlib.closing(Python()) as python:
        daemons = {driver: start_daemon(devices="cpu") for driver in (cpp, python)}
        before = {daemon: pinned(daemon) for daemon in daemons.values()}
        start = time.monotonic()
        for driver, daemon in daemons.items():
            ok(driver, "connect", "local", daemon.address)
            ok(driver, "multiply", 32 * MIB)
        while time.monotonic() < start + 25:
            held = [pinned(daemon) - before[daemon] for daemon in before]
            assert min(held) >= 32 << 20 or time.monotonic() > start + 30
            time.sleep(1)
        for driver, daemon in daemons.items():
            eventually(lambda daemon=daemon: pinned(daemon) - before[daemon] < 8 << 20)
            ok(driver, "multiply", 32 * MIB)


def test_a_drop_does_not_wait_for_the_daemon(driver, start_daemon, lane):
    daemon = start_daemon()
    ok(driver, "connect", lane, daemon.address)
    with daemon.connect() as observer:
        ok(driver, "put", 8 * MIB)
        held = used_bytes(observer)
        with daemon.frozen():
            ok(driver, "drop")
            # Longer than one attempt to free it lasts.
            time.sleep(1.5)
        eventually(lambda: used_bytes(observer) <= held - (8 << 20))


def test_a_put_has_the_room_of_a_tensor_just_dropped(driver, start_daemon, lane):
    daemon = start_daemon("--device-memory", "64MiB", devices="cpu")
    ok(driver, "connect", lane, daemon.address)
    ok(driver, "put", 36 * MIB)
    assert driver.do("put", 36 * MIB) != "OK"
    for _ in range(8):
        ok(driver, "replace", 36 * MIB)


def test_with_only_a_socket_a_long_request_is_cut_in_parts(driver, start_daemon):
    daemon = start_daemon()
    ok(driver, "connect", "local", None, daemon.socket)
    ok(driver, "many", 1000)
    assert calls(daemon) > 2
