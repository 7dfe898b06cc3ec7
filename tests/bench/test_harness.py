"""The benchmarks notice wrong results, outlive failures and report truthfully."""

import contextlib
import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import remuld

import remul

from . import against, report
from .figures import (
    Baseline,
    Figure,
    Kind,
    Row,
    as_fast,
    at_least,
    at_most,
    at_most_plus,
    side,
    under,
    within,
)
from .operands import DTYPES, TOP, WrongResult, check_matches, check_product, random_array
from .rows import GROUPS, HEADLINES
from .worker import Failure, Worker
from .workloads import Products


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
        (at_most_plus(50, "us", factor=1.25), 62.5, 63),
        (under(3, "ms"), 2.9, 3),
        (within(0.1, 3), 27.1, 33.1),
    ],
)
def test_a_target_is_met_up_to_its_bound(target, meets, misses):
    assert target.holds(meets, 10)
    assert not target.holds(misses, 10)


def test_the_check_of_a_chain_notices_another_callers_result():
    chain = Products("chain", 64, 64, layers=8)
    [x, _], expected = chain.inputs(2), chain.expected(2)
    for w in chain.matrices():
        x = (x.astype(np.float32) @ w.astype(np.float32)).astype(x.dtype)
    chain.check(x, expected[0])
    with pytest.raises(WrongResult):
        chain.check(x, expected[1])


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
        with pytest.raises(Failure, match=error):
            worker.call(broken)
        assert worker.call(Figure, 7).value == 7


def origins():
    return Path(remul.__file__).resolve().parents[3], remuld.BIN_DIR.parent


def test_the_worker_of_a_release_uses_its_client_and_programs(tmp_path):
    shutil.copytree(Path(remul.__file__).parent, tmp_path / "client/python/remul")
    with contextlib.closing(Worker(remuld.PATIENCE, release=tmp_path)) as worker:
        assert worker.call(origins) == (tmp_path, tmp_path)


@pytest.mark.parametrize(("unit", "factor"), [("us", 1.1), ("calls/s", 1 / 1.1)])
def test_a_slowdown_is_seen_through_a_drift_and_a_disturbed_turn(unit, factor):
    theirs = np.linspace(100, 200, 10)
    ours = theirs * factor
    ours[3] *= 5
    assert against.slowdown(unit, ours, theirs) == pytest.approx((1.1, 0), abs=1e-9)


def row(name):
    baselines = [
        Baseline(Kind.BEST, "Careful", side(Figure), as_fast(2)),
        Baseline(Kind.ORDINARY, "Usual", side(Figure)),
    ]
    return Row(name, f"Work {name}", side(Figure), "ms", baselines)


def result(name, milliseconds, card, usual=48):
    return {"name": name, "device": f"{card} (library)", "host": "h", "date": "d"} | {
        "ours": {"value": milliseconds},
        "baselines": {"Careful": {"value": 12}, "Usual": {"value": usual}},
    }


def test_docs_change_only_in_the_rows_that_were_measured_and_show_losses(tmp_path):
    def marks(*names):
        part = "<!-- ./dev bench writes {} from here -->\n<!-- to here -->\n"
        return "Above\n" + "".join(map(part.format, names)) + "Below\n"

    def rewrite(*results):
        groups = {"near": [row("a"), row("c")], "remote": [row("b")]}
        report.rewrite_docs(tmp_path, results, groups, headlines=["a", "b"])

    (tmp_path / "docs").mkdir()
    page, readme = tmp_path / "docs/performance.md", tmp_path / "README.md"
    page.write_text(marks("near", "remote", "machines"))
    readme.write_text(marks("headlines"))
    rewrite(result("a", 3, "Old"), result("b", 4, "Old", usual=8))
    rewrite(result("a", 24, "New"), result("b", 1, "New") | {"ours": {"error": "no"}})

    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("Above", "Below")
    assert [line for line in lines if re.search("Work [abc]|Usual", line)] == [
        "| Work a | 24 ms | Careful: 12 ms | **2.00x slower** | at least 2x as fast: **MISSED** |",
        "|  |  | Usual (ordinary): 48 ms | 2.00x faster |  |",
        "| Work c | not measured |  |  |  |",
        "| Work b | 4 ms | Careful: 12 ms | 3.00x faster | at least 2x as fast: met |",
        "|  |  | Usual (ordinary): 8 ms | 2.00x faster |  |",
    ]
    assert "- `b`: Old (library); h; d" in lines
    assert [line for line in readme.read_text().splitlines() if re.search("Work [ab]", line)] == [
        "| Work a | local | New | 24 ms | Careful: 12 ms | **2.00x slower** |",
        "| Work b | remote | Old | 4 ms | Usual (ordinary): 8 ms | 2.00x faster |",
    ]
    assert ">0.50<" in (tmp_path / "docs/performance.svg").read_text()
    picture = (tmp_path / "docs/headlines.svg").read_text()
    assert re.findall(r">(Work [^<]+|against \w+|0\.50|2\.00)<", picture) == [
        *("Work a", "against Careful", "Work b, remote", "against Usual", "0.50", "2.00")
    ]


def test_the_published_tables_are_those_of_the_saved_results():
    saved = {each["name"]: each for each in report.load(remuld.ROOT / "docs/performance.json")}
    for page, text in report.pages(remuld.ROOT, saved, GROUPS, HEADLINES).items():
        assert page.read_text() == text, "run ./dev bench --render docs/performance.json"
