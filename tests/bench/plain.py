"""Square products of plain f32 arrays of every size, from Python."""

import statistics
from functools import partial

import remul

from . import pytorch
from .figures import Figure, median_seconds
from .operands import check_product, random_array
from .programs import daemon

SIZES = [1 << power for power in range(5, 14)]
ROUNDS, TURN_SECONDS = 3, 0.02


def pageable(a, b):
    x, y = map(pytorch.to_torch, (a, b))
    return lambda: (x.to(pytorch.GPU) @ y.to(pytorch.GPU)).cpu()


def squares(sizes):
    """Gives the microseconds of "remul", "pageable" and "staged", by way and size."""
    figures = {}
    with remul.connect(daemon.address("--tune-candidates", "1"), transport="local") as client:
        for n in sizes:
            a, b = (random_array((n, n), "f32", seed) for seed in (1, 2))
            ways = {
                "remul": partial(client.matmul, a, b),
                "pageable": pageable(a, b),
                1: pytorch.staged_whole(a, b),
                pytorch.PANELS: pytorch.staged_in_panels(a, b),
            }
            times = {way: [] for way in ways}
            for turn in range(ROUNDS):
                for way, call in ways.items():
                    seconds, _ = median_seconds(call, warm_ups=turn == 0, runs=1)
                    runs = max(1, round(TURN_SECONDS / seconds))
                    seconds, d = median_seconds(call, warm_ups=runs // 2, runs=runs)
                    times[way].append(seconds * 1e6)
                    if turn == ROUNDS - 1:
                        check_product(a, b, d if way == "remul" else pytorch.to_numpy(d))
            medians = {way: statistics.median(each) for way, each in times.items()}
            panels = min(1, pytorch.PANELS, key=medians.get)
            note = f"the daemon ran it for {client.last_report.run_ns / 1e3:.0f} us"
            figures["remul", n] = Figure(medians["remul"], note)
            figures["pageable", n] = Figure(medians["pageable"])
            figures["staged", n] = Figure(medians[panels], f"in {panels} panels")
    pytorch.free_cached()
    return figures
