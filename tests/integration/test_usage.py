"""Who uses a daemon: GetUsage, `remul top`, and quotas where an operator looks."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import F32, whole
from remuld import BIN_DIR, PATIENCE, eventually
from wire import PRODUCT, Grpc, Local

import remul
from remul.cli import main

ANN, BOB = (f"{name}-0123456789abcdef" for name in ("ann", "bob"))
MIB = 1 << 20


@pytest.fixture
def ask(capsys, monkeypatch):
    """Runs the `remul` command, and returns what it prints."""

    def run(daemon, command, token=""):
        monkeypatch.setenv("REMUL_TOKEN", token)
        assert main([*shlex.split(command), "--address", daemon.address]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def sample(ask):
    return lambda daemon, token="": json.loads(ask(daemon, "top --once --json", token))[
        daemon.address
    ]


@pytest.fixture
def two_tenants(start_daemon, tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text(f'[ann]\ntoken = "{ANN}"\ndevice_memory = "64MiB"\n[bob]\ntoken = "{BOB}"\n')
    return start_daemon("--tokens", tokens, "--device-memory", "256MiB")


def total(sample, field, **having):
    return sum(each[field] for each in sample["connections"] if having.items() <= each.items())


@contextlib.contextmanager
def worker(daemon, lane):
    """Another process, which keeps 500 MiB in unnamed tensors and has made two failed calls."""
    source = f"""if True:
        import contextlib, numpy as np, remul
        client = remul.connect(transport="{lane}")
        column, row = np.ones((5 << 10, 1), np.float32), np.ones((1, 5 << 10), np.float32)
        kept = [client.matmul(column, row, keep=True) for _ in range(5)]
        for _ in range(2):
            with contextlib.suppress(remul.NotFound):
                client.get("absent")
        print(flush=True)
        input()"""
    with subprocess.Popen(
        [sys.executable, "-c", source],
        env=daemon.environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process
        finally:
            process.kill()


def test_unnamed_tensors_are_listed_by_process(start_daemon, lane, ask, sample):
    daemon = start_daemon("--device-memory", "2GiB")
    with worker(daemon, lane) as process:
        seen = sample(daemon)
        assert total(seen, "tensor_bytes", pid=process.pid) == 500 * MIB
        assert total(seen, "tensor_bytes") == 500 * MIB <= seen["devices"][0]["tensor_bytes"]
        assert total(seen, "device_ns", pid=process.pid) == seen["devices"][0]["device_ns"] > 0
        assert total(seen, "failed_calls", pid=process.pid) == seen["failed_calls"] == 2
        assert 7 <= total(seen, "calls", pid=process.pid) <= seen["calls"]
        lines = ask(daemon, "top --once").splitlines()
        assert re.fullmatch(r"device 0, .*: 50\dMiB of 2\.00GiB, \S+s of work", lines[1])
        first = dict(zip(lines[3].split(), lines[4].split(), strict=True))
        host = "local" if lane == "local" else "127.0.0.1"
        assert (first["PID"], first["HOST"], first["UNNAMED"]) == (str(process.pid), host, "500MiB")
    eventually(lambda: not total(sample(daemon), "calls", pid=process.pid))
    # A lease over gRPC waits for its client to come back.
    left = 0 if lane == "local" else 500 * MIB
    eventually(lambda: total(sample(daemon), "tensor_bytes", closed=True), equals=left)


def test_sizes_follow_what_a_client_stores_holds_and_drops(start_daemon, lane, sample):
    daemon = start_daemon()

    def sizes():
        seen = sample(daemon)
        return total(seen, "tensor_bytes"), total(seen, "held_bytes")

    with daemon.connect(lane) as client:
        small, large = client.put(whole((4, 4))), client.put(whole((2048, 1024)))
        held = client.put(whole((8, 8)), "w").snapshot()
        assert sizes() == (64 + 8 * MIB, 256)
        large.delete()
        held.delete()
        assert sizes() == (small.nbytes, 0)
    with Local(daemon) as local:
        before = total(sample(daemon), "region_bytes")
        region = local.register(3 * MIB).register_region.region
        assert total(sample(daemon), "region_bytes") - before == 3 * MIB
        local.call(f"release_region {{ region: '{region}' }}")
        assert total(sample(daemon), "region_bytes") == before
    assert sizes() == (0, 0)


def test_merged_calls_share_their_device_time(start_daemon, sample):
    daemon = start_daemon()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(daemon.connect("local")) for _ in range(4)]
        clients[0].put(whole((1024, 1024)), "w")

        def work(client):
            w, x = client.get("w"), whole((1, 1024))
            return [each.result() for each in [client.submit(x, w) for _ in range(50)]]

        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(work, clients))
        seen = sample(daemon)
    assert daemon.metric("remul_merge_size_sum") > daemon.metric("remul_merge_size_count")
    assert sum(each["device_ns"] > 0 for each in seen["connections"]) == len(clients)
    assert total(seen, "device_ns") == pytest.approx(seen["devices"][0]["device_ns"], rel=1e-3)


def test_the_cpp_client_states_its_process_id(start_daemon, sample):
    daemon = start_daemon()
    flags = "--address", daemon.address, "--lane", "grpc", "--duration", "100"
    with subprocess.Popen([BIN_DIR / "remul-load", *flags, "--shape", "8x8x8"]) as load:
        try:
            eventually(lambda: total(sample(daemon), "device_ns", pid=load.pid, host="127.0.0.1"))
        finally:
            load.kill()


def test_a_tenant_sees_only_its_own(two_tenants, sample, lane):
    with two_tenants.connect(lane, token=ANN) as ann:
        kept = ann.matmul(whole((8, 8)), whole((8, 8)), keep=True)
        theirs, ours = sample(two_tenants, BOB), sample(two_tenants, ANN)
    assert (ours["tenant"], total(ours, "tensor_bytes")) == ("ann", kept.nbytes)
    assert (theirs["tenant"], total(theirs, "tensor_bytes"), total(theirs, "device_ns")) == (
        "bob",
        0,
        0,
    )
    assert (theirs["devices"][0]["tensor_bytes"], theirs["devices"][0]["device_ns"]) == (0, 0)
    assert not {c["id"] for c in ours["connections"]} & {c["id"] for c in theirs["connections"]}


def test_a_connection_that_two_tenants_share_counts_for_the_first(two_tenants, sample):
    with Grpc(two_tenants, ANN) as proxy:
        proxy.call("GetServerInfo")
        proxy._metadata = [("authorization", f"Bearer {BOB}")]
        proxy.call("Execute", PRODUCT)
        ann, bob = sample(two_tenants, ANN), sample(two_tenants, BOB)
    assert (total(ann, "calls", pid=0), total(ann, "device_ns")) == (1, 0)
    assert total(bob, "calls", pid=0) == 0 < bob["devices"][0]["device_ns"]


def test_many_connections_come_in_pages(start_daemon, sample):
    daemon = start_daemon()
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(Local(daemon)) for _ in range(300)]
        assert len(others[0].call("get_usage {}").get_usage.connections) == 256
        assert "page_token" in others[0].call("get_usage { page_token: 'x' }").error.message
        ids = [each["id"] for each in sample(daemon)["connections"] if not each["host"]]
    assert ids == sorted(set(ids))
    assert len(ids) == len(others) + 1


def test_top_goes_on_with_rates_until_it_is_interrupted(daemon):
    program = sys.executable, "-c", "import sys, remul.cli; sys.exit(remul.cli.main())"
    # A shell's background job inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", *program, "top", "--interval", "0.05"]
    with (
        subprocess.Popen(
            command, env=daemon.environment(), stdout=subprocess.PIPE, text=True
        ) as top,
        daemon.connect("local") as client,
    ):
        try:
            for _, line in zip(range(1000), top.stdout, strict=False):
                client.matmul([1.0], [2.0])
                if re.match(rf"{os.getpid()} +local .* [1-9][\d,]* +\d+%$", line):
                    break
            else:
                pytest.fail("no rate was shown")
        finally:
            top.send_signal(signal.SIGINT)
        top.communicate(timeout=PATIENCE)
    assert top.returncode == 0


@pytest.mark.parametrize("interval", ["0", "-1", "nan", "inf", "soon"])
def test_a_bad_interval_is_refused(interval, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["top", f"--interval={interval}"])
    assert "is not a number of seconds" in capsys.readouterr().err


def test_a_quota_is_cited_in_place_of_the_devices_size(two_tenants, ask, lane):
    with two_tenants.connect(lane, token=ANN) as ann:
        for mib in 100, 400:  # The second is more than the device has.
            column, row = np.ones((mib << 8, 1), F32), np.ones((1, 1024), F32)
            with pytest.raises(remul.ResourceExhausted, match=f"quota of .* is {64 * MIB} ") as why:
                ann.matmul(column, row, keep=True)
            assert "--device-memory" not in str(why.value)
    for command in "info", "top --once":
        assert "0B of a quota of 64.0MiB" in ask(two_tenants, command, ANN)
        assert "0B of 256MiB" in ask(two_tenants, command, BOB)
    quotas = [each[1:] for each in two_tenants.series() if "quota" in each[0]]
    assert quotas == [({"budget": "tensor", "device": "0", "tenant": "ann"}, 64 * MIB)]
