"""What the command shows: safe text, tables and progress bars."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from remul._base.progress import Progress

# A shorter transfer shows no bar.
_BAR_DELAY_SECONDS = 0.5


def printable(text: str) -> str:
    """Escapes whatever a terminal would obey, or would not show."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def warn(message: object) -> None:
    print(f"remul: {printable(str(message))}", file=sys.stderr)


def size(nbytes: int) -> str:
    return (
        tqdm.format_sizeof(nbytes, "iB", 1024).replace("k", "K") if nbytes >= 1000 else f"{nbytes}B"
    )


def memory_use(used: int, whole: int, quota: int | None) -> str:
    """Cites the lower of the two bounds."""
    bound = size(whole) if quota is None or quota > whole else f"a quota of {size(quota)}"
    return f"{size(used)} of {bound}"


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print(*table_lines(rows), sep="\n")


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """Gives a `progress` callback that draws on stderr, if that is a terminal."""
    with tqdm(
        desc=printable(title),
        unit="B",
        unit_scale=True,
        delay=_BAR_DELAY_SECONDS,
        leave=False,
        disable=None,
    ) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
