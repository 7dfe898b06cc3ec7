"""The benchmarks notice wrong results, outlive failures and report truthfully."""

import contextlib
import functools
import os
import threading

import numpy as np
import pytest

from . import report
from .figures import Figure, as_fast, at_least, at_most, at_most_plus, under
from .operands import DTYPES, TOP, WrongResult, check_matches, check_product, random_array
from .worker import Worker


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("damage", [0, np.nan])
def test_the_check_passes_a_product_and_notices_a_wrong_tile(dtype, damage):
    a, b = (random_array((512, 512), dtype, seed) for seed in (1, 2))
    d = (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)
    check_product(a, b, d)
    d[-8:, -8:] = damage
    with pytest.raises(WrongResult):
        check_product(a, b, d)


def test_the_check_notices_tf32():
    a, b = (random_array((512, 512), "f32", seed) for seed in (1, 2))
    with pytest.raises(WrongResult):
        check_product(a, b, a.astype(np.float16).astype(np.float32) @ b)


@pytest.mark.parametrize(
    ("value_ranks", "index_ranks"),
    [
        pytest.param([1, 2, 3], [1, 2, 3], id="the best is missed"),
        pytest.param([0, 1, 2], [1, 0, 2], id="indices are swapped"),
        pytest.param([0, 1, 2], [0, 2, 2], id="one of a tie is repeated"),
        pytest.param([0, 1, 2], [-1, 1, 2], id="an index is far off"),
    ],
)
def test_the_check_passes_either_order_of_a_tie_and_notices_wrong_matches(value_ranks, index_ranks):
    scores = np.linspace(40, 10, 60)
    scores[2] = scores[1]
    indices = np.random.default_rng(1).permutation(60)

    def check(value_ranks, index_ranks):
        values = scores[[*value_ranks, *range(3, TOP)]].astype(np.float16)
        found = values[None], indices[None, [*index_ranks, *range(3, TOP)]]
        check_matches(found, (scores[None, :50], indices[None, :50]), k=768)

    check([0, 1, 2], [0, 1, 2])
    check([0, 1, 2], [0, 2, 1])
    with pytest.raises(WrongResult):
        check(value_ranks, index_ranks)


@pytest.mark.parametrize(
    ("target", "meets", "misses"),
    [
        (as_fast(1.25), 8, 8.1),
        (at_least(5), 50, 49),
        (at_most(1.5), 15, 16),
        (at_most_plus(100, "us"), 110, 111),
        (under(3, "ms"), 2.9, 3),
    ],
)
def test_a_target_is_met_up_to_its_bound(target, meets, misses):
    assert target.judge(meets, 10)["met"] is True
    assert target.judge(misses, 10)["met"] is False


def fail():
    raise ValueError("no such thing")


def crash():
    os._exit(1)


def hang():
    threading.Event().wait()


@pytest.mark.parametrize(
    ("broken", "error"), [(fail, "no such thing"), (crash, "crashed"), (hang, "took over 2 s")]
)
def test_a_broken_measurement_does_not_lose_the_next(broken, error):
    with contextlib.closing(Worker(timeout=2)) as worker:
        assert error in worker.measure(broken)["error"]
        assert worker.measure(functools.partial(Figure, 7))["value"] == 7


def result(name, milliseconds, card):
    ours = {"value": milliseconds, "note": "", "sweep": [], "device": f"{card} (library)"}
    row = {"name": name, "work": name, "baseline": "Other", "unit": "ms", "host": "h", "date": "d"}
    return row | {"ours": ours, "theirs": {"value": 12}} | as_fast(2).judge(milliseconds, 12)


def test_docs_change_only_in_the_rows_that_were_measured(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"Above\n{report.BEGIN}\n{report.END}\nBelow\n")
    names = ["square-a", "b", "c"]
    report.rewrite_docs(tmp_path, [result("square-a", 3, "Old"), result("b", 4, "Old")], names)
    broken = result("b", 1, "New") | {"theirs": {"error": "no"}}
    report.rewrite_docs(tmp_path, [result("square-a", 8, "New"), broken], names)

    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("Above", "Below")
    assert [line for line in lines if "Other" in line] == [
        "| square-a | 8 ms | Other: 12 ms | 1.50x as fast | >= 2x, **MISSED** | New (1) |",
        "| b | 4 ms | Other: 12 ms | 3.00x as fast | >= 2x, met | Old (2) |",
    ]
    assert "Rows not measured: 1 of 3." in lines
    assert "1.50x, missed" in (tmp_path / "performance.svg").read_text()
