"""The stated limits, and what lies behind the address that the daemon listens on."""

import contextlib
import re
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from certificates import Authority
from reference import F32, assert_same, whole
from remuld import PATIENCE, REMULD, ROOT, eventually, refusal
from wire import PRODUCT, Grpc, Local

import remul


def test_limits_on_a_request(start_daemon):
    daemon = start_daemon(
        "--max-rank", 3, "--max-ops", 2, "--max-work-ms", 1000, "--max-message", "2MiB"
    )

    def repeated(*shape):
        layout = f"data_type: DATA_TYPE_F32 shape: {list(shape)} strides: {[0] * len(shape)}"
        return f"{{ layout {{ {layout} }} data: 'abcd' }}"

    years = f"ops {{ gemm {{ a {repeated(1, 1 << 50)} b {repeated(1 << 50, 1)} }} }}"
    with Grpc(daemon) as remote, Local(daemon) as local:
        for request, flag in [
            (PRODUCT * 3, "--max-ops"),
            (f"ops {{ copy {{ source {repeated(1, 1, 1, 1)} }} }}", "--max-rank"),
            (years, "--max-work-ms"),
        ]:
            code, message = remote.failure("Execute", request)
            assert (code, flag in message) == ("RESOURCE_EXHAUSTED", True), message
            error = local.call(f"execute {{ {request} }}").error
            assert (error.code, error.message, error.retry_ms) == (8, message, 0)
        code, message = remote.failure(
            "Execute", f"ops {{ copy {{ source {repeated(1 << 20)} }} }}"
        )
        assert (code, "a message is 2097152" in message) == ("RESOURCE_EXHAUSTED", True), message
        assert len(remote.call("Execute", PRODUCT * 2).results) == 2
    with daemon.connect("grpc") as client:
        large = whole((768, 1024))
        assert_same(client.put(large).numpy(), large)


def test_a_small_request_for_a_huge_result(client):
    column = np.ones((200_000, 1), F32)
    with pytest.raises(remul.ResourceExhausted, match="--device-memory"):
        client.matmul(column, column.T, keep=True)


def test_the_count_of_tensors(start_daemon, lane):
    with start_daemon("--max-tensors", 3).connect(lane) as client:
        held = [client.put([1.0]) for _ in range(3)]
        for attempt in lambda: client.put([1.0], "w"), held[0].snapshot:
            with pytest.raises(remul.ResourceExhausted, match="--max-tensors"):
                attempt()
        held.pop().delete()
        assert client.put([2.0]).numpy() == [2]


def test_regions_and_pinned_memory(start_daemon):
    with Local(start_daemon("--max-regions", 2, "--pinned-memory", "64MiB")) as local:
        assert "--pinned-memory" in local.register(1 << 40).error.message
        regions = [local.register(4096).register_region.region for _ in range(2)]
        assert "--max-regions" in local.register(4096).error.message
        local.call(f"release_region {{ region: '{regions[0]}' }}")
        eventually(lambda: local.register(4096).register_region.region)


@pytest.mark.parametrize("flag", ["--max-leases", "--max-connections"])
def test_leases_and_connections(start_daemon, flag):
    daemon = start_daemon(flag, 2)
    with Local(daemon), Grpc(daemon) as second:
        second.lease()
        with Local(daemon) as local, Grpc(daemon) as remote:
            assert flag in local.greeting.error.message
            assert flag in remote.failure("OpenLease")[1]
        assert second.call("Execute", PRODUCT).results
    eventually(lambda: daemon.metric("remul_held", budget="connections"), equals=0)
    with Local(daemon) as local:
        assert local.greeting.hello.lease


def test_connections_that_never_speak_keep_nobody_out(start_daemon, lane):
    daemon = start_daemon("--max-connections", 8)
    host, port = daemon.address.split(":")
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection((host, int(port))))
            stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)).connect(
                daemon.socket
            )
        with daemon.connect(lane) as client:
            assert client.matmul([2.0], [3.0]) == 6


def test_every_flag_is_documented():
    text = subprocess.check_output([REMULD, "--help"], text=True, timeout=PATIENCE)
    flags = set(re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)) - {"--version"}
    manual = (ROOT / "docs/operations.md").read_text()
    assert len(flags) > 30
    assert {flag for flag in flags if f"`{flag}`" not in manual} == set()


def test_listening_beyond_loopback_needs_tls_and_authentication(tmp_path):
    authority, tokens = Authority(tmp_path), tmp_path / "tokens.toml"
    tokens.write_text('[ann]\ntoken = "0123456789abcdef"')
    for host in "0.0.0.0", "[::]":
        for flags in (), authority.server_flags(), ("--tokens", tokens):
            assert "add --insecure" in refusal(*flags, listen=f"{host}:0")


def test_faulty_tls_files_stop_the_start(tmp_path):
    authority = Authority(tmp_path)
    (cert, key), other = authority.issue("one"), authority.issue("other")
    for flags, cause in [
        (("--tls-cert", cert), "TLS needs both"),
        (("--tls-cert", key, "--tls-key", key), "does not hold a certificate"),
        (("--tls-cert", cert, "--tls-key", other.key), "is not the key of the first certificate"),
        (("--tls-cert", cert, "--tls-key", tmp_path / "absent"), "No such file"),
        (("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", key), "--tls-client-ca"),
    ]:
        assert cause in refusal(*flags)


def test_regions_need_no_room_in_dev_shm():
    """Daemon and client both run where /dev/shm holds 64 MiB."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace")
    script = """
        import contextlib, shutil, numpy as np, remuld
        assert shutil.disk_usage("/dev/shm").total == 64 << 20
        with contextlib.closing(remuld.Daemon()) as daemon, daemon.connect("local") as client:
            a = client.empty((40_000, 1000), np.float32)
            a[...] = 1
            assert (client.matmul(a, a[0]) == 1000).all()
    """
    inside = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    command = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        inside,
        "-",
        sys.executable,
        "-c",
        textwrap.dedent(script),
    ]
    subprocess.run(command, cwd=ROOT / "tests/support", check=True, timeout=PATIENCE)
