"""remul.torch.matmul, against torch.matmul."""

import contextlib
import tracemalloc

import extras
import numpy as np
import pytest
from reference import BF16, E4M3, E5M2, F32, whole
from remuld import eventually, used_bytes

extras.need("torch")

import torch
import torch.utils.checkpoint

import remul
from remul.torch import as_tensor, matmul

SHAPES = [
    ((2, 3), (3, 4)),
    ((3,), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3,)),
    ((2, 2, 3), (3, 2)),
    ((2, 1, 2, 2), (3, 2, 1)),
]
EMPTY_SHAPES = [((0, 3), (3, 2)), ((2, 0), (0, 3)), ((0,), (0,)), ((0, 2, 3), (3, 2))]


def leaf(shape, dtype=torch.float32):
    """Whole numbers, whose products are exact."""
    values = whole(shape, np.complex128 if dtype.is_complex else F32)
    return torch.tensor(values).to(dtype).requires_grad_()


def assert_as_pytorch(client, leaves, operands=lambda a, b: (a, b)):
    found, expected = matmul(*operands(*leaves), client), torch.matmul(*operands(*leaves))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    grad = leaf(expected.shape, expected.dtype).detach()
    torch.testing.assert_close(
        *(torch.autograd.grad(each, leaves, grad) for each in (found, expected)), rtol=0, atol=0
    )


@pytest.fixture
def own_client(start_daemon, lane):
    with start_daemon().connect(lane) as connected:
        yield connected


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
)
def test_shapes_and_types(client, dtype):
    for shapes in SHAPES + EMPTY_SHAPES:
        assert_as_pytorch(client, [leaf(shape, getattr(torch, dtype)) for shape in shapes])


def test_views(client):
    views = [
        lambda x: x.mT,
        lambda x: x.conj(),
        lambda x: x.mH,
        lambda x: x[1, 0].conj(),
        lambda x: x[:1, :1].expand(2, 3, 3).conj(),
    ]
    leaves = [leaf((2, 3, 3), torch.complex64) for _ in "ab"]
    for left in views:
        for right in views:
            assert_as_pytorch(client, leaves, lambda a, b, f=left, g=right: (f(a), g(b)))
    assert leaves[0].conj().imag.is_neg()
    assert_as_pytorch(client, leaves, lambda a, b: (a.conj().imag, b.real.mT))
    assert_as_pytorch(client, leaves[:1], lambda a: (a.mH, a))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_gradcheck(daemon, dtype):
    torch.manual_seed(0)
    with daemon.connect() as client:
        for shapes in SHAPES:
            operands = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
            assert torch.autograd.gradcheck(lambda a, b: matmul(a, b, client), operands)


def test_one_gradient_and_results_changed_in_place(client):
    a, b = leaf((2, 3), torch.bfloat16), leaf((3, 4), torch.bfloat16)
    for x, y, wanted in (a, b.detach(), a), (a.detach(), b, b):
        found, expected = (
            torch.autograd.grad(each.relu_().sum(), wanted)
            for each in (matmul(x, y, client), x @ y)
        )
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_backward_reads_the_saved_operands(client):
    a, b = leaf((2, 3)), leaf((3, 4))
    expected = torch.autograd.grad((a @ b).sum(), (a, b))
    loss = matmul(a, b, client).sum()
    for each in a, b:
        each.detach().fill_(torch.nan)
    torch.testing.assert_close(torch.autograd.grad(loss, (a, b)), expected)


@pytest.mark.parametrize("name", [None, "w"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64], ids=str)
def test_stored_operands(client, name, dtype):
    x, w = leaf((3, 3), dtype), leaf((3, 3), dtype).detach()
    for operands in lambda w: (x, w.T), lambda w: (w[1:], x), lambda w: (x[0], w.mH):
        found = matmul(*operands(client.put(w, name)), client)
        expected = torch.matmul(*operands(w))
        client.put(w + 1, "w")  # The backward pass must not see it.
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
        gradients = (torch.autograd.grad(each, x, expected.detach()) for each in (found, expected))
        torch.testing.assert_close(*gradients, rtol=0, atol=0)
    stored = client.put(w, name)
    torch.testing.assert_close(matmul(stored, stored, client), w @ w, rtol=0, atol=0)
    with pytest.raises(TypeError, match="the other operand is"):
        matmul(torch.ones(3), stored, client)


def test_operands_are_freed_with_the_graph(own_client):
    a, b = leaf((64, 64)), leaf((64, 64))
    idle = used_bytes(own_client)
    with torch.no_grad():
        assert not matmul(a, b, own_client).requires_grad
    assert used_bytes(own_client) == idle

    loss = matmul(a, b, own_client).sum()
    loss.backward(retain_graph=True)
    assert used_bytes(own_client) == idle + a.nbytes + b.nbytes
    loss.backward()
    eventually(lambda: used_bytes(own_client), equals=idle)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()

    unused = matmul(a, b, own_client)
    assert used_bytes(own_client) == idle + a.nbytes + b.nbytes
    del unused
    eventually(lambda: used_bytes(own_client), equals=idle)


def test_inside_a_checkpoint(client):
    a, b = leaf((2, 3)), leaf((3, 3))
    found = torch.utils.checkpoint.checkpoint(
        lambda x: matmul(matmul(x, b, client).relu(), b, client), a, use_reentrant=False
    )
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), (a, b)) for each in (found, (a @ b).relu() @ b))
    )


def test_second_derivatives_are_refused(client):
    a = leaf((2, 2))
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(matmul(a, a, client).sum(), a, create_graph=True)


@pytest.mark.parametrize("dtype", [F32, BF16, E4M3, E5M2], ids=str)
def test_as_tensor_shares_memory(dtype):
    array = whole((3, 4), dtype).T
    tensor = as_tensor(array)
    assert (str(tensor.dtype), tensor.data_ptr()) == (f"torch.{dtype}", array.ctypes.data)
    assert tensor.float().tolist() == array.astype(F32).tolist()


@pytest.mark.parametrize("dtype", [BF16, np.complex64], ids=["bfloat16", "complex64"])
def test_tensors_are_not_copied(daemon, dtype):
    with daemon.connect("local") as client:
        a, b = as_tensor(whole((512, 512), dtype)).mH, as_tensor(whole((512, 1), dtype))
        matmul(a, b, client)
        # NumPy's allocations show in the one, and PyTorch's in the other.
        with contextlib.ExitStack() as stack, torch.profiler.profile(profile_memory=True) as seen:
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            matmul(a, b, client)
            _, peak = tracemalloc.get_traced_memory()
        assert max(peak, *(event.cpu_memory_usage for event in seen.events())) < a.nbytes / 4


def test_bad_operands(client):
    a = torch.ones(2, 2)
    for other, message in [
        (a.to("cuda" if torch.cuda.is_available() else "meta"), r"b is on .*\.cpu\(\)"),
        (a.double(), r"cast it with \.to\(torch.float32\)"),
        (a.to_sparse(), r"\.to_dense\(\)"),
        (a.numpy(), "give a torch.Tensor"),
    ]:
        with pytest.raises(TypeError, match=message):
            matmul(a, other, client)
    with pytest.raises(TypeError, match=r"a is torch.int8.*\.float\(\)"):
        matmul(a.char(), a.char(), client)
    with pytest.raises(remul.InvalidArgument, match="inner sizes differ"):
        matmul(a, torch.ones(3), client)
    with pytest.raises(remul.InvalidArgument, match="each needs an axis"):
        matmul(a, torch.ones(()), client)
