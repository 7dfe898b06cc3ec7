"""Reads the JSON that remul-load writes."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from remul.errors import InvalidArgument

_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Run:
    """One level of load. Times are in microseconds."""

    open_loop: bool
    load: float  # Calls offered a second in an open loop, else calls in flight.
    calls_per_s: float
    p50: float
    p99: float
    p999: float
    queue: float
    run: float
    rest: float
    tflops: float
    gb_per_s: float
    mean_merged: float
    errors: float
    refused: float
    missed: float
    checked: float
    wrong: float

    @property
    def label(self) -> str:
        return f"{self.load:,.10g}" + ("/s offered" if self.open_loop else " in flight")


@dataclasses.dataclass(frozen=True)
class Results:
    """One file."""

    name: str
    description: str
    runs: list[Run]


def load(path: Path) -> Results:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != _FORMAT:
            raise ValueError(f"its format is {document['format']!r}, not {_FORMAT}")
        work = ", ".join(str(entry["name"]) for entry in document["work"])
        devices = ", ".join(str(device["name"]) for device in document["server"]["devices"])
        runs = [_run(entry) for entry in document["runs"]]
        if not runs:
            raise ValueError("it has no runs")
        return Results(path.name, f"{work} · {document['lane']} lane · {devices}", runs)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidArgument(f"{path} is not from `remul-load --format json`: {why}") from None


def _run(entry: dict[str, Any]) -> Run:
    open_loop = entry["mode"] == "open"
    values = {"refused": 0} | entry | entry["latency_us"] | entry["time_us"]
    values["load"] = entry["rate" if open_loop else "concurrency"]
    names = [field.name for field in dataclasses.fields(Run)[1:]]
    for name in names:
        if not isinstance(values[name], int | float) or not abs(values[name]) < 1e18:
            raise ValueError(f"{name} is {values[name]!r}, which is no measurement")
    return Run(open_loop, *(values[name] for name in names))
