"""`remul top`: samples what a tenant and its connections use, and shows that."""

import contextlib
import itertools
import json
import shutil
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from remul._base.deadline import Deadline, after
from remul._cluster.endpoints import Endpoint
from remul.cli.terminal import memory_use, printable, size, table_lines
from remul.client import Client
from remul.errors import Unimplemented
from remul.v1.gemm_service_pb2 import ConnectionUsage, GetUsageRequest

# One daemon's state, as `--json` prints it.
Sample = dict[str, Any]

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_SIZES = "tensor_bytes", "held_bytes", "region_bytes"
_HEADER = "PID", "HOST", "CONNECTIONS", "UNNAMED", "HELD", "REGIONS", "CALLS", "FAILED", "DEVICE"


def watch(client: Client, arguments: Namespace) -> None:
    redraws = sys.stdout.isatty() and not (arguments.once or arguments.json)
    earlier: dict[str, Sample] = {}
    with contextlib.suppress(KeyboardInterrupt):  # The ordinary way to end it.
        while True:
            samples = _sample_all(client, after(arguments.timeout))
            if arguments.json:
                text = json.dumps(samples)
            else:
                text = "\n".join(_page(samples, earlier, redraws))
            print(_CLEAR_SCREEN * redraws + text, flush=True)
            if arguments.once:
                return
            earlier = samples
            time.sleep(arguments.interval)


def _sample_all(client: Client, deadline: Deadline) -> dict[str, Sample]:
    client._endpoints.refresh(deadline)
    answers = client._endpoints.on_all(deadline, lambda daemon: _sample(daemon, deadline))
    return {daemon.address: sample for daemon, sample in answers.items()}


def _sample(daemon: Endpoint, deadline: Deadline) -> Sample:
    server = daemon.info(deadline)
    if "usage" not in server.features:
        raise Unimplemented(f"remuld at {daemon.address} is too old for `remul top`")
    first = page = daemon.call("get_usage", GetUsageRequest(), deadline)
    connections = list(page.connections)
    while page.next_page_token:
        page = daemon.call("get_usage", GetUsageRequest(page_token=page.next_page_token), deadline)
        connections += page.connections
    devices = [
        {
            "name": device.name,
            "memory_bytes": device.memory_bytes,
            "tensor_bytes": device.tensor_bytes,
            "quota_bytes": device.quota_bytes if device.HasField("quota_bytes") else None,
            "device_ns": device_ns,
        }
        for device, device_ns in zip(server.devices, first.device_ns, strict=True)
    ]
    fields = ConnectionUsage.DESCRIPTOR.fields_by_name
    return {
        "time": time.time(),
        "instance": server.instance,
        "tenant": server.tenant or "default",
        "calls": first.calls,
        "failed_calls": first.failed_calls,
        "devices": devices,
        "connections": [{name: getattr(each, name) for name in fields} for each in connections],
    }


def _page(samples: dict[str, Sample], earlier: dict[str, Sample], fit: bool) -> Iterator[str]:
    """With `fit`, each daemon gets an equal part of the terminal's lines."""
    height = max(shutil.get_terminal_size().lines // len(samples) - 2, 1) if fit else None
    for address, now in samples.items():
        before = earlier.get(address)
        if before and (before["instance"] != now["instance"] or before["time"] >= now["time"]):
            before = None
        lines = *_summary(address, now, before), "", *table_lines(_processes(now, before))
        yield from itertools.islice(lines, height)
        yield ""


def _summary(address: str, now: Sample, before: Sample | None) -> Iterator[str]:
    calls = f"{now['calls']:,} calls, {now['failed_calls']:,} failed"
    yield printable(f"{address}, tenant {now['tenant']}: {calls}")
    for index, device in enumerate(now["devices"]):
        memory = memory_use(device["tensor_bytes"], device["memory_bytes"], device["quota_bytes"])
        line = (
            f"device {index}, {device['name']}: {memory}, {_seconds(device['device_ns'])} of work"
        )
        if before:
            worked = device["device_ns"] - before["devices"][index]["device_ns"]
            line += f", {worked / 1e9 / (now['time'] - before['time']):.0%} busy"
        yield printable(line)


def _processes(now: Sample, before: Sample | None) -> list[tuple[str, ...]]:
    """Returns a table, with first those that hold most. A gRPC client has several connections."""
    groups: dict[tuple[str, int, int], list[Sample]] = defaultdict(list)
    for each in now["connections"]:
        host = "(closed)" if each["closed"] else each["host"] or "local"
        groups[host, each["pid"], 0 if each["pid"] else each["id"]].append(each)
    known = {each["id"]: each for each in before["connections"]} if before else {}

    def total(group: list[Sample], field: str) -> int:
        return sum(each[field] for each in group)

    def rate(group: list[Sample], field: str) -> float:
        assert before is not None
        gains = (each[field] - known.get(each["id"], {}).get(field, 0) for each in group)
        return float(sum(max(gain, 0) for gain in gains) / (now["time"] - before["time"]))

    rows = [(*_HEADER, *("CALLS/S", "BUSY") * bool(before))]
    for (host, pid, _), group in sorted(
        groups.items(), key=lambda item: [-total(item[1], f) for f in ("tensor_bytes", "device_ns")]
    ):
        cells = [str(pid or "-"), host, str(len(group))]
        cells += (size(total(group, field)) for field in _SIZES)
        cells += (f"{total(group, field):,}" for field in ("calls", "failed_calls"))
        cells.append(_seconds(total(group, "device_ns")))
        if before:
            cells += f"{rate(group, 'calls'):,.0f}", f"{rate(group, 'device_ns') / 1e9:.0%}"
        rows.append(tuple(cells))
    return rows


def _seconds(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e9:.3f}s"
