"""Metrics, health and logs."""

import json
import re
import shutil
import socket
import string
import subprocess
import urllib.parse

import grpc
import pytest
from certificates import Authority
from google.protobuf.text_encoding import CEscape
from reference import whole
from remuld import PATIENCE, REMULD, ROOT, eventually, fetch, refusal
from wire import Grpc

import remul

ANN = "ann-0123456789abcdef"
NASTY = 'w"} 1 {x="\\ %s%n {} \u202e \u2028'


def test_metrics_count_what_was_done(start_daemon, lane):
    daemon, a, b = start_daemon(), whole((16, 64)), whole((64, 32))
    with daemon.connect(lane) as client:
        w = client.put(b, "w")
        for _ in range(5):
            client.matmul(a, w)
        with pytest.raises(remul.NotFound):
            client.get("absent")
    own = {"device": "0", "tenant": "default"}
    assert daemon.metric("remul_calls_total", method="Execute", status="OK") == 6
    assert daemon.metric("remul_calls_total", method="StatTensor", status="NOT_FOUND") >= 1
    assert daemon.metric("remul_flops_total", **own) == 5 * 2 * 16 * 64 * 32
    assert daemon.metric("remul_bytes_total", direction="in", **own) == b.nbytes + 5 * a.nbytes
    assert daemon.metric("remul_bytes_total", direction="out", **own) == 5 * 16 * 32 * 4
    assert daemon.metric("remul_memory_bytes", budget="device", **own) >= b.nbytes
    assert daemon.metric("remul_device_seconds_total", **own) > 0
    assert daemon.metric("remul_stage_seconds_count", stage="run") == 6
    assert daemon.metric("remul_merge_size_bucket", le="1") == 6
    assert daemon.metric("remul_plan_lookups_total", result="hit") >= 4
    assert daemon.page("/")[0] == 404


def test_the_bytes_of_a_bias_count(start_daemon, lane):
    daemon, a, bias = start_daemon(), whole((1, 8)), whole(200_000)
    with daemon.connect(lane) as client:
        w = client.put(whole((8, len(bias))))
        before = daemon.metric("remul_bytes_total", direction="in")
        client.matmul(a, w, bias=bias)
    assert daemon.metric("remul_bytes_total", direction="in") - before == a.nbytes + bias.nbytes


@pytest.fixture
def full_daemon(start_daemon, tmp_path):
    """One that has every metric."""
    tokens = tmp_path / "tokens.toml"
    tokens.write_text(f'[ann]\ntoken = "{ANN}"\ndevice_memory = "1MiB"\ndescriptors = 64\n')
    daemon = start_daemon("--tokens", tokens, "--data-dir", tmp_path / "data")
    with daemon.connect(token=ANN) as client:
        client.matmul(whole((2, 3)), whole((3, 4)))
        with pytest.raises(remul.NotFound):
            client.get("absent")
    return daemon


def test_the_manual_lists_every_metric(full_daemon):
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = {re.sub("_(bucket|sum|count)$", "", name) for name, _, _ in full_daemon.series()}
    assert names == set(re.findall(r"`(remul_\w+)`", manual))


@pytest.mark.skipif(
    not shutil.which("prometheus"), reason="needs prometheus, as from ./dev test --all"
)
def test_prometheus_scrapes_it_and_fills_the_dashboard(full_daemon, tmp_path):
    daemon, config = full_daemon, tmp_path / "prometheus.yml"
    panels = json.loads((ROOT / "docker/grafana.json").read_text())["panels"]
    variables = {"instance": ".*", "tenant": ".*", "__rate_interval": "1m"}
    queries = [
        string.Template(target["expr"]).substitute(variables)
        for panel in panels
        for target in panel["targets"]
    ]
    shipped = (ROOT / "docker/prometheus.yml").read_text()
    config.write_text(shipped.replace("remuld:9365", daemon.metrics_address).replace("15s", "1s"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(query):
        try:
            status, text = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}")
        except OSError:
            return []
        return (
            [float(row["value"][1]) for row in json.loads(text)["data"]["result"]]
            if status == 200
            else []
        )

    flags = (
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address={address}",
    )
    with subprocess.Popen(["prometheus", *flags]) as prometheus:
        try:
            eventually(lambda: ask("sum(remul_flops_total)"), equals=[48])
            assert ask("up") == [1]
            assert ask('histogram_quantile(0.5, remul_stage_seconds_bucket{stage="run"})')[0] > 0
            eventually(lambda: [query for query in queries if not ask(query)], equals=[])
        finally:
            prometheus.kill()
    subprocess.run(
        ["promtool", "check", "metrics"], input=daemon.page("/metrics")[1].encode(), check=True
    )


@pytest.mark.parametrize("form", ["text", "json"])
def test_names_stay_text_and_add_no_series(start_daemon, form):
    daemon = start_daemon("--log-format", form, "--log-level", "debug")

    def misbehave(client, wire, name):
        client.put([1.0], name)
        with pytest.raises(remul.NotFound):
            client.get(name + "?")
        forged = f"{name}\n2020-01-01 [info] forged \x1b[2J"
        assert (
            wire.failure("StatTensor", f"tensor {{ name: '{CEscape(forged.encode(), False)}' }}")[0]
            != "OK"
        )
        with pytest.raises(grpc.RpcError):
            wire.channel.unary_unary(f"/remul.v1.GemmService/Absent{len(name)}")(b"")
        return sorted((each, sorted(labels.items())) for each, labels, _ in daemon.series())

    with daemon.connect("grpc") as client, Grpc(daemon) as wire:
        first = misbehave(client, wire, "plain")
        for index in range(5):
            assert misbehave(client, wire, NASTY + "x" * index) == first
    assert daemon.stop() == 0
    assert "%s%n" in daemon.log()
    for line in daemon.log().splitlines():
        assert re.fullmatch("[ -~]+", line)
        assert json.loads(line)["level"] if form == "json" else re.match(r"\S+Z \[\w+\] ", line)


def test_a_request_id_leads_to_the_line_in_the_log(start_daemon, lane):
    daemon = start_daemon("--log-format", "JSON", "--log-level", "debug")
    with daemon.connect(lane) as client, Grpc(daemon) as wire:
        client.matmul([2.0], [3.0])
        good = client.last_report.request_id
        call = wire.start("StatTensor", "tensor { name: 'absent' }")
        bad = int(dict(call.trailing_metadata())["remul-request-id"])
    assert daemon.stop() == 0
    lines = {line.get("request_id"): line for line in map(json.loads, daemon.log().splitlines())}
    assert (lines[good]["method"], lines[good]["status"]) == ("Execute", "OK")
    assert (lines[bad]["level"], lines[bad]["message"]) == ("info", call.details())


@pytest.mark.parametrize("tls", [False, True])
def test_the_probe_tells_whether_it_serves(start_daemon, tmp_path, tls):
    daemon = start_daemon(*Authority(tmp_path).server_flags() if tls else ())
    way = ("--socket", daemon.socket) if tls else ("--listen", daemon.address)

    def probe():
        return subprocess.run([REMULD, "--probe", *way], timeout=PATIENCE).returncode

    assert probe() == 0
    with daemon.frozen():
        assert probe() == 1
    assert daemon.stop() == 0
    assert probe() == 1


def test_a_metrics_port_in_use_stops_the_start(daemon):
    assert "--metrics: Address already in use" in refusal("--metrics", daemon.metrics_address)


def test_metrics_are_served_over_ipv6(start_daemon):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6")
    port = start_daemon("--metrics", "[::]:0").metrics_address.removeprefix("[::]:")
    for host in "[::1]", "127.0.0.1":
        assert fetch(f"http://{host}:{port}/healthz") == (200, "serving\n")
