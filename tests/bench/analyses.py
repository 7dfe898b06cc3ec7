"""Unchanged programs over a tall f32 matrix: `analyses NAME ROWS COLUMNS` prints the seconds.

Each function returns the work, and a check of its result that uses no BLAS.
"""

import sys
import warnings

import numpy as np

from .figures import median_seconds
from .operands import WrongResult, check_product, random_array, require_close, times_vector

# No further run starts once the runs have taken this long.
ENOUGH_SECONDS = 1.5


def scatter_times(x, vector):
    """Returns `c.T @ c @ vector`, where c is `x` less the means of its columns."""
    scores = times_vector(x, vector.astype(np.float64))
    return times_vector(x.T, scores - scores.mean())


def gram(x):
    return lambda: x.T @ x, lambda result: check_product(x.T, x, result)


def cov(x):
    def check(result):
        probe = np.random.default_rng(3).uniform(-1, 1, x.shape[1])
        expected = scatter_times(x, probe) / (len(x) - 1)
        require_close(times_vector(result, probe), expected, np.float64, len(x))

    return lambda: np.cov(x, rowvar=False), check


def ridge(x):
    from sklearn.linear_model import Ridge

    y = times_vector(x, np.random.default_rng(3).uniform(-1, 1, x.shape[1])).astype(x.dtype)

    def check(model):
        found = scatter_times(x, model.coef_) + model.alpha * model.coef_
        expected = times_vector(x.T, y - y.mean(dtype=np.float64))
        require_close(found, expected, x.dtype, len(x))

    return lambda: Ridge().fit(x, y), check


def pca(x):
    from sklearn.decomposition import PCA

    def check(model):
        axis, variance = model.components_[0], model.explained_variance_[0]
        require_close(variance * axis, scatter_times(x, axis) / (len(x) - 1), x.dtype, len(x))

    return lambda: PCA(16, svd_solver="covariance_eigh").fit(x), check


def kmeans(x):
    from sklearn.cluster import KMeans

    def check(model):
        rows = x[:200].astype(np.float64)
        distances = np.array([((rows - each) ** 2).sum(axis=1) for each in model.cluster_centers_])
        chosen = distances[model.labels_[: len(rows)], range(len(rows))]
        require_close(chosen, distances.min(axis=0), x.dtype, x.shape[1])

    return lambda: KMeans(16, init="random", n_init=1, max_iter=5, random_state=0).fit(x), check


def mlp(x):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    warnings.simplefilter("ignore", ConvergenceWarning)
    y = x[:, :4].sum(axis=1)

    def check(model):
        (w1, w2), (b1, b2), rows = model.coefs_, model.intercepts_, x[:200]
        hidden = np.maximum(np.einsum("ik,kj", rows.astype(np.float64), w1) + b1, 0)
        expected = times_vector(hidden, w2[:, 0]) + b2
        require_close(model.predict(rows), expected, x.dtype, x.shape[1], roundings=2)
        if not np.mean((expected - y[: len(rows)]) ** 2) < y.var() / 2:
            raise WrongResult("the network has learnt nothing")

    return lambda: MLPRegressor(max_iter=1, random_state=0).fit(x, y), check


def main(name, rows, columns):
    analysis = {each.__name__: each for each in (gram, cov, ridge, pca, kmeans, mlp)}[name]
    x = random_array((int(rows), int(columns)), "f32", seed=1)
    warm_up, _ = analysis(x[: len(x) // 5, : x.shape[1] // 2].copy())
    warm_up()
    work, check = analysis(x)
    times = []
    while len(times) < 3 and sum(times) < ENOUGH_SECONDS:
        seconds, result = median_seconds(work, warm_ups=0, runs=1)
        times.append(seconds)
    check(result)
    print(min(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
