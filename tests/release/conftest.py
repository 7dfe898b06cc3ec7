import subprocess
from pathlib import Path

import extras
import pytest
from remuld import ROOT

COMMIT = Path(__file__).with_name("COMMIT").read_text().strip()


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the release's files, from git's history."""
    archive = subprocess.run(f"git archive {COMMIT}", shell=True, cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        if (ROOT / ".git/shallow").exists():
            pytest.skip(f"this clone lacks the commit {COMMIT:.7}; run git fetch --unshallow")
        extras.missing(f"the commit {COMMIT:.7}, from git's history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return folder
