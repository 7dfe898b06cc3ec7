"""The sweep keeps its mix, and notices wrong results."""

import zlib

import extras
import pytest

from . import pytorch, report, shapes, sweep
from .operands import WrongResult
from .programs import daemon
from .rows import GROUPS
from .shapes import Shape


def test_the_mix_is_the_one_that_the_published_figures_are_of():
    every = shapes.every()
    assert len(every) == 207
    assert zlib.crc32(" ".join(map(str, every)).encode()) == 2360040780


@pytest.fixture
def on_the_host(monkeypatch):
    extras.need("torch")
    monkeypatch.setattr(pytorch, "GPU", "cpu")
    monkeypatch.setattr(sweep, "CHECKED", 500)
    monkeypatch.setattr(sweep, "TURN_SECONDS", 0)
    import torch

    with torch.no_grad():  # Restores what the benchmarks turn off.
        yield
    daemon.stop()


def test_the_sweep_reports_every_family_and_its_worst_shapes(on_the_host, monkeypatch):
    small = [Shape(dtype, 32, 48, 16, layout="NT") for dtype in shapes.TYPES]
    small += [Shape("f32", 9, 70, 5, 4, "TN", shared) for shared in ("", "a", "b")]
    small += [Shape("f16", 40, 50, 8, top_k=k) for k in (1, 7)] + [Shape("c64", 3, 1, 3, 900)]
    families = dict(zip(small, [*shapes.FAMILIES] * 2, strict=False))
    monkeypatch.setattr(shapes, "every", lambda: families)
    figures = sweep.whole()
    worst = figures["remul", "worst"]
    speeds = [theirs / ours for _, _, ours, theirs in worst.shapes]
    assert len(speeds) == len(small)
    assert figures["pytorch", "worst"].value / worst.value == min(speeds)
    result = {"ours": vars(worst), "baselines": {}}
    lines = report.group_table(GROUPS["sweep"], {"sweep-worst": result}).splitlines()
    assert sum(line.endswith("x |") for line in lines) == 10


@pytest.mark.parametrize("top_k", [0, 3])
def test_the_check_notices_one_wrong_element(on_the_host, top_k):
    shape, torch = Shape("f32", 20, 30, 64, top_k=top_k), pytorch.load()
    exact = torch.rand(20, 64, dtype=torch.float64) @ torch.rand(64, 30, dtype=torch.float64)
    result = exact.float().topk(top_k) if top_k else [exact.float()]
    sweep.check_result(shape, exact, *result)
    result[-1][-1, -1] = result[-1][-1, -2]
    with pytest.raises(WrongResult):
        sweep.check_result(shape, exact, *result)
