"""The example of docs/remote.md runs as it stands."""

import re

from remuld import ROOT


def test_example(daemon):
    [block] = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/remote.md").read_text())
    check = "    assert np.allclose(y, x @ w.numpy())"
    daemon.run_script(block.replace("localhost:7365", daemon.address) + check)
