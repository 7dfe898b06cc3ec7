"""What an index must hold and find, in NumPy and float64."""

import numpy as np
from reference import BF16, F16, F32, I8

DTYPES = F32, F16, BF16, I8
METRICS = "dot", "cosine", "l2"
# For sums in float32, as a share of the vectors' lengths.
TOLERANCE = 1e-5


def as_kept(vectors, dtype):
    vectors = np.asarray(vectors, F32)
    if dtype != I8:
        return vectors.astype(dtype).astype(F32)
    largest = np.abs(vectors).max(axis=1, keepdims=True, initial=0)
    largest[largest == 0] = 127
    return (np.rint(vectors.astype(float) * (127 / largest)) * (largest / 127)).astype(F32)


def as_asked(queries, dtype):
    """A query keeps as many bits as the type has, whatever its size."""
    queries = np.asarray(queries, F32)
    if dtype in (F32, BF16):
        return queries.astype(dtype).astype(float)
    _, exponents = np.frexp(np.abs(queries).max(axis=1, keepdims=True))
    return np.ldexp(np.ldexp(queries, 15 - exponents).astype(F16).astype(float), exponents - 15)


class Model:
    """It never changes: each change gives a new one."""

    def __init__(self, dim, metric, dtype, ids=(), vectors=None, tags=()):
        self.dim, self.metric, self.dtype = dim, metric, dtype
        order = np.argsort(ids)
        self.ids, self.tags = np.array(ids, np.int64)[order], np.array(tags, np.int64)[order]
        self.vectors = np.empty((0, dim), F32) if vectors is None else vectors[order]

    @classmethod
    def of(cls, index):
        return cls(index.dim, index.metric, index.dtype)

    def remove(self, ids):
        left = ~np.isin(self.ids, ids)
        return self._with(self.ids[left], self.vectors[left], self.tags[left])

    def upsert(self, ids, vectors, tags=0):
        rest = self.remove(ids)
        return self._with(
            np.concatenate([rest.ids, np.asarray(ids, np.int64)]),
            np.concatenate([rest.vectors, as_kept(vectors, self.dtype)]),
            np.concatenate([rest.tags, np.broadcast_to(tags, len(ids))]),
        )

    def check_rows(self, index):
        assert len(index) == len(self.ids)
        np.testing.assert_array_equal(index.ids(), self.ids)
        np.testing.assert_array_equal(index.tags(self.ids), self.tags)
        found = index.fetch(self.ids)
        if self.dtype != I8:
            return np.testing.assert_array_equal(found, self.vectors)
        # An element that lies midway between two steps may go to either.
        step = np.abs(self.vectors).max(axis=1, keepdims=True) / 127
        assert np.all(np.abs(found - self.vectors) <= 1.001 * step)
        assert np.count_nonzero(np.abs(found - self.vectors) > 1e-3 * step) <= 1e-4 * found.size

    def check_search(self, found, queries, k, tags=None):
        scores, ids = found
        assert (scores.dtype, ids.dtype) == (F32, np.int64)
        assert scores.shape == ids.shape == (len(queries), k)
        allowed = np.full(len(self.ids), True) if tags is None else np.isin(self.tags, tags)
        exact, slack = self._scores(as_asked(queries, self.dtype), self.vectors[allowed])
        known, filled = self.ids[allowed], min(k, np.count_nonzero(allowed))
        scores = -scores if self.metric == "l2" else scores
        assert np.all(ids[:, filled:] == -1)
        assert np.all(scores[:, filled:] == -np.inf)
        scores, ids = scores[:, :filled], ids[:, :filled]
        assert np.all(np.isin(ids, known))
        assert np.all(np.diff(np.sort(ids)) > 0), "an id comes twice"
        assert np.all(np.diff(scores) <= 0), "they are out of order"
        own = np.take_along_axis(exact, np.searchsorted(known, ids), axis=1)
        assert np.all(np.abs(scores - own) <= slack), "a score is not its row's"
        assert np.all(np.abs(scores + np.sort(-exact)[:, :filled]) <= slack), "a row was missed"

    def _scores(self, queries, vectors):
        """Returns them with the best largest, and how far off each query's may be."""
        vectors = vectors.astype(float)
        dots, own = queries @ vectors.T, np.linalg.norm(vectors, axis=1)
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        if self.metric == "cosine":
            return dots / lengths / own, TOLERANCE
        if self.metric == "dot":
            return dots, TOLERANCE * lengths * own.max(initial=0)
        return 2 * dots - lengths**2 - own**2, TOLERANCE * (lengths + own.max(initial=0)) ** 2

    def _with(self, *rows):
        return Model(self.dim, self.metric, self.dtype, *rows)


def filled(client, random, rows, dim, metric="dot", dtype=F32, name="index", tags=4, **options):
    """Returns a new index with the ids from 0, and its model."""
    index = client.create_index(name, dim, metric, dtype, **options)
    change = (
        np.arange(rows),
        random.standard_normal((rows, dim), F32),
        random.integers(0, tags, rows),
    )
    index.upsert(*change)
    return index, Model.of(index).upsert(*change)
