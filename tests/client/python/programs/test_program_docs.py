"""The examples of docs/programs.md run as they stand."""

import re

import extras
import pytest
from remuld import ROOT

BLOCKS = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/programs.md").read_text())
# By a word in a block: what it needs, and what its comments promise.
PROMISES = {
    "block(": ([], "y.dtype == np.float16 and y.shape == (3, 512)"),
    "remul.models": (["tokenizers"], "vectors.shape == (2, 384) and logits[0] > logits[1]"),
    "remul.torch": (
        ["torch"],
        "np.allclose(actions, module(torch.ones(5, 8)).detach(), atol=1e-5)",
    ),
    "lengths": ([], "two.shape == (2, 64)"),
}


@pytest.mark.parametrize(
    ("word", "block"),
    [
        pytest.param(word, block, id=word, marks=[pytest.mark.download] * (word == "remul.models"))
        for word, block in zip(PROMISES, BLOCKS, strict=True)
    ],
)
def test_block(start_daemon, word, block):
    assert word in block
    needs, promise = PROMISES[word]
    (extras.need_hub if word == "remul.models" else extras.need)(*needs)
    start_daemon().run_script(f"{BLOCKS[0]}\n{block}\nassert {promise}")
