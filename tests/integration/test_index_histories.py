"""Seeded histories of changes, with searches meanwhile. $REMUL_HISTORIES sets how many."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from indexes import DTYPES, METRICS, Model
from remuld import DEVICES, eventually

import remul

HISTORIES = int(os.environ.get("REMUL_HISTORIES", 4))
ONE_DEVICE = DEVICES.split(",")[0].replace("cuda", "cuda:0").replace(":0:", ":")


def change(index, model, random):
    """Makes one, and returns the model after it."""
    count = int(random.choice([1, 3, 40, 700, 2500]))
    ids = random.choice(4000, count, replace=False)
    vectors, tags = random.standard_normal((count, model.dim)), random.integers(0, 5, count)
    if model.dtype == np.int8:  # No element lies midway between two steps.
        vectors = np.clip(np.rint(40 * vectors), -127, 127)
        vectors[:, 0] = 127
    match random.choice(["upsert", "upsert", "remove", "both", "refused"]):
        case "upsert":
            index.upsert(ids, vectors, tags)
        case "remove":
            assert index.remove(ids) == np.isin(ids, model.ids).sum()
            return model.remove(ids)
        case "both":
            index.upsert(ids, vectors, tags, remove=model.ids[::2])
            model = model.remove(model.ids[::2])
        case "refused":
            vectors[-1, -1] = np.nan
            with pytest.raises(remul.InvalidArgument):
                index.upsert(ids, vectors, remove=model.ids[:9])
            return model
    return model.upsert(ids, vectors, tags)


def search(client, index, random):
    """Returns the generation that it saw, and the arguments of `check_search`."""
    queries = random.standard_normal((random.choice([1, 1, 3, 9]), index.dim))
    k = int(random.choice([1, 10, 300, 5000]))
    tags = None if random.random() < 0.5 else random.integers(0, 6, random.integers(1, 4))
    found = index.search(queries, k, tags)
    return client.last_report.generations[0].generation, (found, queries, k, tags)


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_history(start_daemon, start_on_fake_gpu, tmp_path, seed):
    random = np.random.default_rng(seed)
    start, device = (start_on_fake_gpu, "cuda:0") if seed % 4 == 1 else (start_daemon, ONE_DEVICE)
    devices = 1 if seed % 4 == 2 else 2
    daemon = start(
        *("--data-dir", tmp_path / "data", "--device-memory", "1GiB"),
        devices=",".join([device] * devices),
    )
    client = daemon.connect("grpc" if seed % 4 == 3 else "local")
    dim = int(random.choice([5, 32, 100]))
    index = client.create_index("index", dim, METRICS[seed % 3], DTYPES[(seed + seed // 4) % 4])
    model, ended = Model.of(index), threading.Event()
    models = {index.generation: model}

    def keep_searching(number):
        own, seen = np.random.default_rng([seed, number]), []
        while not ended.wait(0.002):
            acknowledged = max(models.copy())
            seen.append(search(client, client.index("index"), own))
            assert seen[-1][0] >= acknowledged
        return seen[:: len(seen) // 30 + 1]

    with client, ThreadPoolExecutor() as pool:
        searchers, spread = [pool.submit(keep_searching, number) for number in range(3)], set()
        try:
            for _ in range(40):
                model = change(index, model, random)
                models[index.generation] = model
                spread.update(index.devices)
                generation, arguments = search(client, index, random)
                assert generation == index.generation
                model.check_search(*arguments)
        finally:
            ended.set()
        for searcher in searchers:
            for generation, arguments in searcher.result():
                models[generation].check_search(*arguments)
        assert len(spread) == devices
        model.check_rows(index)

        daemon.kill()
        daemon.start()
        assert client.index("index").generation == max(models)
        for _ in range(3):
            model.check_rows(index)
            model.check_search(*search(client, index, random)[1])
            model = change(index, model, random)
        index.remove(model.ids)
        assert index.nbytes == 0
        eventually(lambda: daemon.metric("remul_memory_bytes", budget="tensor"), equals=0)
