"""`remul report`."""

import html.parser
import json
import subprocess

import pytest
from remuld import BIN_DIR, PATIENCE

from remul.cli import main


def run_entry(concurrency, calls_per_s, p50, **changes):
    return {
        "mode": "closed",
        "concurrency": concurrency,
        "rate": 0.0,
        **{"errors": 0, "missed": 0, "checked": 64, "wrong": 0},
        **{"calls_per_s": calls_per_s, "tflops": 0.5, "gb_per_s": 0.25, "mean_merged": 1.5},
        "latency_us": {"mean": p50, "p50": p50, "p99": 2 * p50, "p999": 3 * p50, "max": 4 * p50},
        "time_us": {"queue": 1.0, "run": 2.0, "copy": 0.0, "compute": 2.0, "rest": 3.0},
    } | changes


def document(*runs, name="work"):
    server = {"version": "0.1.0", "devices": [{"kind": "cpu", "name": name}]}
    return {"format": 1, "server": server, "lane": "local", "work": [{"name": name}], "runs": runs}


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def points(self, percentile):
        return [
            (float(attributes["cx"]), float(attributes["cy"]))
            for tag, attributes in self.tags
            if tag == "circle" and attributes["class"] == percentile
        ]


@pytest.fixture
def report(tmp_path):
    def make(content, name="load.json", encoding="utf-8"):
        (tmp_path / name).write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
        assert main(["report", str(tmp_path / name), "-o", str(tmp_path / "page.html")]) == 0
        return Page(tmp_path / "page.html")

    return make


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_points_lie_on_logarithmic_axes(report, encoding):
    runs = run_entry(16, 10_000, 1000), run_entry(1, 100, 10), run_entry(4, 1000, 100)
    page = report(document(*runs), encoding=encoding)
    (x0, y0), (x1, y1), (x2, y2) = page.points("p50")
    assert x1 - x0 == pytest.approx(x2 - x1, abs=0.3)
    assert y0 - y1 == pytest.approx(y1 - y2, abs=0.3)
    assert x0 < x1
    assert page.points("p99")[0][1] < y0
    assert y1 < y0
    assert {"16 in flight", "10,000", "3 ms", "0 of 64"} <= set(page.texts)


def test_users_text_stays_text(report):
    text = '<img src="x"> & <script>é'
    page = report(document(run_entry(1, 100, 10), name=text), name=f"{text}.json")
    assert not {"img", "script", "link"} & {tag for tag, _ in page.tags}
    assert f"{text}.json" in page.texts


def test_failures_stand_out(report):
    page = report(document(run_entry(1, 0, 0, errors=7, wrong=2, mode="open", rate=500.0)))
    assert page.points("p50") == []
    assert {"Wrong results: 2. Failed calls: 7.", "500/s offered"} <= set(page.texts)


def test_refusals_are_shown(report):
    page = report(document(run_entry(1, 100, 10, refused=200_000)))
    assert {"Refused calls: 200,000.", "Refused", "200,000"} <= set(page.texts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mode,concurrency\n", "line 1"),
        ("[]", "remul-load"),
        ('{"format": 2}', "format is 2"),
        ('{"format": 1}', "lacks 'work'"),
        (json.dumps(document()), "no runs"),
        (json.dumps(document(run_entry(1, "<b>", 1))), "calls_per_s"),
        (json.dumps(document(run_entry(1, float("nan"), 1))), "calls_per_s is nan"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, capsys, text, cause):
    (tmp_path / "bad.json").write_text(text)
    assert main(["report", str(tmp_path / "bad.json"), "-o", str(tmp_path / "page.html")]) == 1
    message = capsys.readouterr().err
    assert "bad.json" in message
    assert cause in message
    assert not (tmp_path / "page.html").exists()


def test_an_input_is_never_overwritten(tmp_path):
    path, text = tmp_path / "load.json", json.dumps(document(run_entry(1, 100, 10)))
    path.write_text(text)
    assert main(["report", str(path), "-o", str(path)]) == 1
    assert path.read_text() == text


def test_reads_what_remul_load_writes(daemon, tmp_path):
    files = [str(tmp_path / "closed.json"), str(tmp_path / "open.json")]
    common = [BIN_DIR / "remul-load", "--address", daemon.address, "--shape", "1x64x64"]
    common += ["--warmup", "0", "--duration", "0.2", "--format", "json", "--output"]
    for path, load in zip(files, (["--concurrency", "1,4"], ["--rate", "500"]), strict=True):
        subprocess.run([*common, path, *load], check=True, timeout=PATIENCE)
    assert main(["report", *files, "-o", str(tmp_path / "page.html")]) == 0
    assert len(Page(tmp_path / "page.html").points("p50")) == 3
