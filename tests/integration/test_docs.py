"""The manual's examples run as they stand, and its links lead somewhere.

The examples of cli.md and programs.md are run beside those features' tests.
"""

import re
import shlex
import sys
import urllib.parse

import extras
import pytest
from certificates import Authority
from reference import whole
from remuld import BIN_DIR, ROOT, run
from safetensors.numpy import save_file

from remul.cli import main


def blocks(page, language):
    found = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())
    assert found
    return found


def run_python(daemon, source, **environment):
    return daemon.run_script(source.replace("localhost:7365", daemon.address), **environment)


def test_every_example_of_the_python_client(start_daemon):
    run_python(start_daemon(), "\n".join(blocks("docs/python.md", "python")))


@pytest.mark.parametrize(
    ("page", "needs", "prints"),
    [
        ("README.md", [], r"\(8, 1024\) \[[\d\s]+\]"),
        ("docs/connections.md", [], "local"),
        ("docs/dask.md", ["dask"], ""),
        ("docs/merging.md", [], r"\d+"),
        ("docs/pytorch.md", ["torch"], ""),
        ("docs/remote.md", [], ""),
    ],
    ids=lambda value: value if str(value).endswith(".md") else "",
)
def test_first_example(start_daemon, page, needs, prints):
    extras.need(*needs)
    assert re.fullmatch(prints, run_python(start_daemon(), blocks(page, "python")[0]).strip())


def test_data_folder(start_daemon, tmp_path):
    flags = blocks("docs/data.md", "sh")[0].replace("/var/lib/remul", str(tmp_path)).split()[1:]
    before, after = blocks("docs/data.md", "python")[0].split("# After a restart")
    daemon = start_daemon(*flags)
    run_python(daemon, before)
    daemon.kill()
    daemon.start()
    run_python(daemon, f"import remul  #{after}")


def test_config_file(start_daemon, tmp_path):
    (tmp_path / "remuld.toml").write_text(blocks("docs/operations.md", "toml")[0])
    (tmp_path / "models/minilm").mkdir(parents=True)
    save_file({"w": whole((2, 2))}, tmp_path / "models/minilm/model.safetensors")
    with start_daemon("--config", tmp_path / "remuld.toml").connect() as client:
        assert client.info().devices[0].memory_bytes == 7.5 * 2**30
        assert client.get("minilm/w").preloaded


def test_tenants(start_daemon, tmp_path):
    tokens, authority = tmp_path / "tokens.toml", Authority(tmp_path)
    tokens.write_text(blocks("docs/tenants.md", "toml")[0])
    daemon = start_daemon("--tokens", tokens, *authority.server_flags())
    run_python(daemon, blocks("docs/tenants.md", "python")[0], REMUL_TLS_CA=str(authority.cert))


def test_top(daemon, capsys):
    command, *shown = blocks("docs/monitoring.md", "console")[0].splitlines()
    assert main([*command.split()[2:], "--address", daemon.address]) == 0
    assert capsys.readouterr().out.splitlines()[3].split() == shown[3].split()


def test_load(daemon):
    program, *flags = shlex.split(blocks("docs/load.md", "sh")[0].splitlines()[0], comments=True)
    run(BIN_DIR / program, *flags, "--warmup=0", "--duration=0.05", env=daemon.environment())


def test_blas(daemon):
    script = blocks("docs/blas.md", "sh")[0]
    for theirs, ours in {
        "localhost:7365": f"{daemon.address} REMUL_BLAS_MIN_FLOPS=0",
        "$PWD/build/release": BIN_DIR.parent,
        ".venv/bin/python": sys.executable,
        "8192": 200,
    }.items():
        script = script.replace(theirs, str(ours))
    assert "200 x 200 x 200 sent" in run("bash", "-ec", script, cwd=ROOT).stderr


def test_the_cpp_example_is_part_of_quickstart():
    if not (source := ROOT / "examples/quickstart.cc").exists():
        pytest.skip("a bundle has no C++ sources")
    shown = {line.strip() for line in blocks("docs/cpp.md", "cpp")[0].splitlines()}
    assert shown <= {line.strip() for line in source.read_text().splitlines()}


def anchors(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.skipif((ROOT / "BUNDLE").exists(), reason="a bundle lacks some of the files")
def test_links():
    broken = []
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for link in map(urllib.parse.urlsplit, re.findall(r"\]\(([^)\s]+)\)", prose)):
            target = page.parent / link.path if link.path else page
            if not link.scheme and not (
                target.exists() and (not link.fragment or link.fragment in anchors(target))
            ):
                broken.append(f"{page.name}: {link.geturl()}")
    assert broken == []
