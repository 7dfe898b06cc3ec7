"""An operand gets its own library's answer, or a refusal that says what it is."""

import warnings

import extras
import numpy as np
import pytest
from reference import E4M3, F16, F32, I8, assert_same, whole

import remul

X, EYE = np.array([[2.0, 1e9], [5.0, 1.0]]), np.eye(2)


def assert_refused(client, value, what):
    """Wherever a 2 x 2 tensor goes."""
    client.put(EYE, "rows")

    def in_a_chain():
        chain = client.chain()
        return chain.run(chain.copy(value))

    for use in [
        lambda: client.matmul(value, EYE),
        lambda: client.get("rows") @ value,
        lambda: client.matmul(EYE, EYE, c=value),
        lambda: client.matmul(EYE, EYE, bias=value),
        lambda: client.submit(EYE, value).result(),
        lambda: client.matmul_many([(EYE, EYE), (value, EYE)]),
        lambda: client.matmul_backward(EYE, EYE, value),
        lambda: client.top_k(value, 1),
        lambda: client.put(value),
        lambda: client.append("rows", value),
        in_a_chain,
    ]:
        with pytest.raises(TypeError, match=what):
            use()


def test_masked_arrays(client):
    vector = np.ma.masked_greater([2, 1e9, 5], 10)
    with pytest.raises(TypeError, match="a is a numpy MaskedArray, with masked elements"):
        client.matmul(vector, vector)
    assert client.matmul(vector.filled(0), vector.filled(0)) == 29
    masked = np.ma.masked_greater(X, 10)
    for value in masked, list(masked), [[1.0, np.ma.masked], [1.0, 1.0]]:
        assert_refused(client, value, "masked")
    for option in {"out": masked}, {"alpha": np.ma.masked}:
        with pytest.raises(TypeError, match="masked"):
            client.matmul(EYE, EYE, **option)
    assert_same(client.matmul(np.ma.array(X), np.ma.array(EYE, mask=False)), X)


def test_what_is_only_its_numbers_is_taken(client):
    class Tagged(np.ndarray):
        pass

    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return X

    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        matrix = np.matrix(X)
    for value in matrix, X.view(Tagged), Wrapper(), X.data, list(X), tuple(map(tuple, X)):
        assert_same(client.matmul(value, EYE), X)


def test_what_is_more_is_refused(client):
    class Tropical(np.ndarray):
        def __array_ufunc__(self, *arguments, **options):
            return NotImplemented

    assert_refused(client, X.view(Tropical), "Tropical, with arithmetic of its own")
    assert_refused(client, iter(X), "iterator, which is no array")


def test_sparse_matrices_and_quantities(client):
    extras.need("scipy", "pint")
    import pint
    import scipy.sparse

    for kind in scipy.sparse.csr_matrix, scipy.sparse.coo_array, scipy.sparse.dok_array:
        assert_refused(client, kind(X), f"scipy {kind.__name__}, which is sparse")
    for unit in "kilometer", "percent":
        assert_refused(client, pint.Quantity(X, unit), f"pint Quantity, in {unit}")
    assert_refused(client, list(pint.Quantity(X, "meter")), "in meter")


def test_labels_must_agree_place_by_place(client):
    extras.need("pandas", "xarray")
    import pandas as pd
    import xarray as xr

    a = pd.DataFrame(whole((2, 2)), ["r", "s"], ["unit", "mask"])
    b = pd.DataFrame(whole((2, 2)), ["unit", "mask"], ["x", "y"])
    for left, right in (a, b), (a, b["x"]), (a.iloc[0], b), (a, b.to_numpy()[::-1]):
        assert_same(client.matmul(left, right), np.asarray(left @ right))
    assert_same(client.matmul(a.T, b, adjoint_a=True, c=a @ b), np.asarray(2 * a @ b))
    x, y = xr.DataArray(X, dims=["i", "k"]), xr.DataArray(X, dims=["k", "j"])
    assert_same(client.matmul(x, y), (x @ y).to_numpy())
    for use in [
        lambda: client.matmul(a, b[::-1]),
        lambda: client.matmul(a.iloc[0], b["x"][::-1]),
        lambda: client.matmul(a, b, c=(a @ b)[::-1]),
        lambda: client.matmul(a, b, bias=b.iloc[0][::-1]),
        lambda: client.matmul_backward(a, b, (a @ b).T),
        lambda: client.matmul(x, y.T),
        lambda: client.matmul(x, x.T),
        lambda: client.matmul(x.assign_coords(k=[1, 2]), y.assign_coords(k=[2, 1])),
    ]:
        with pytest.raises(remul.InvalidArgument, match=r"(pandas|xarray).*labels"):
            use()


@pytest.mark.filterwarnings("ignore")
def test_torch_and_dask(client):
    extras.need("torch", "dask")
    import dask.array as da
    import torch

    x = torch.tensor([[2.0, 0.0], [5.0, 1.0]])
    for value, what in [
        (x.to_sparse(), "sparse_coo"),
        (x.to_sparse_csr(), "sparse_csr"),
        (torch.quantize_per_tensor(x, 0.5, 0, torch.qint8), "quantized"),
        (torch.nested.nested_tensor(list(x)), "nested"),
        (torch.masked.masked_tensor(x, x > 0), "MaskedTensor"),
        (da.ma.masked_greater(da.from_array(X), 10), "masked"),
    ]:
        assert_refused(client, value, what)
    assert_same(client.matmul(torch.nn.Parameter(x), x), (x @ x).numpy())
    assert_same(client.matmul(da.from_array(X), EYE), X)


def test_scores_that_overflow_float16_are_warned_of(client):
    query, rows = np.array([200, 200], F16), np.array([[200] * 2, [210] * 2, [250] * 2], F16)
    chain = client.chain()
    best = chain.top_k(chain.matmul(query, rows.T), 2)
    for search in [
        lambda: client.matmul(query, rows.T, top_k=2),
        lambda: client.matmul(-query, rows.T, top_k=2),
        lambda: chain.run(*best),
    ]:
        with pytest.warns(RuntimeWarning, match=r"overflow float16.*out_dtype") as caught:
            search()
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert client.matmul(query, rows.T, top_k=2, out_dtype=F32)[1].tolist() == [2, 1]
        assert client.matmul(query / 8, rows.T, top_k=2)[1].tolist() == [2, 1]


def test_the_advice_for_a_narrow_stored_matrix_gives_the_right_answer(client):
    a, b = whole((3, 8)) / 100, whole((8, 5), I8)
    w = client.put(b)
    with pytest.raises(TypeError, match=r"stored as int8.*store it as float32") as caught:
        a @ w
    s = abs(a).max(-1, keepdims=True) / 127
    assert "s = abs(a).max(-1, keepdims=True) / 127" in str(caught.value)
    assert "np.rint(a / s).astype(np.int8), scale_a=s and out_dtype=np.float32" in str(caught.value)
    result = client.matmul(np.rint(a / s).astype(np.int8), w, scale_a=s, out_dtype=F32)
    assert np.all(abs(result - a @ b) <= s / 2 * abs(b).sum(0) + 1e-6)
    for query, dtype in (a, E4M3), (1j * a, F32):
        with pytest.raises(TypeError, match=r"needs it as \w+; store it as"):
            query @ client.put(b.astype(dtype))


def test_text_for_a_flag_is_warned_of(client):
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"client\.put\(result, 'scores'\)"):
            kept = client.matmul(X, EYE, keep="scores")
    assert_same(kept.numpy(), X)
    with pytest.warns(UserWarning, match="adjoint_a='N' only counts as True"):
        client.matmul(X, EYE, adjoint_a="N")
