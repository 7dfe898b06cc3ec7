"""Unchanged programs, with libremul_blas.so preloaded."""

import collections
import contextlib
import ctypes
import re
import socket
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import extras
import pytest
from remuld import LIB_DIR, PATIENCE, ROOT, eventually, run

LIBRARY = str(LIB_DIR / "libremul_blas.so")
NETLIB = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
ROUTINES = ["gemm", "symm", "syrk", "syr2k", "trmm", "trsm"]
HERMITIAN = ["hemm", "herk", "her2k"]
WARNING = "remul: using the program's own BLAS"

PRELUDE = f"""
import os, sys
import numpy as np
sys.path.append({str(Path(__file__).parent)!r})
random = np.random.default_rng(0)

def whole(shape, dtype=float):
    parts = random.integers(-4, 5, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)

def check(a, b):
    assert np.array_equal(a @ b, np.einsum("ik,kj", a, b))  # einsum uses no BLAS.
"""


def preloaded(daemon, **more):
    return daemon.environment(LD_PRELOAD=LIBRARY, REMUL_BLAS_MIN_FLOPS="0") | more


def logged(daemon, source, **more):
    """Returns the routine and the verdict of each line of a program's log."""
    return log_of(run(*python(source), env=preloaded(daemon, REMUL_BLAS_LOG="1", **more)).stderr)


def log_of(errors):
    return re.findall(r"^remul: (\w+) -?\d+ x -?\d+ x -?\d+ (.*)$", errors, re.MULTILINE)


def python(source):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]


def products(daemon):
    return daemon.metric("remul_calls_total", method="Execute", status="OK")


@contextlib.contextmanager
def sending(daemon, count):
    before = products(daemon)
    yield
    assert products(daemon) - before == count


@pytest.mark.skipif(
    not (NETLIB / "xblat3d").exists(), reason="needs libblas-test, as from ./dev test --all"
)
@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize(
    ("program", "settings"), [("xblat3{}", "{}blat3.in"), ("x{}cblat3", "{}in3")]
)
def test_netlib(daemon, tmp_path, letter, program, settings):
    before = products(daemon)
    # The reference BLAS, whose variables the CBLAS testers need.
    environment = preloaded(daemon, LD_LIBRARY_PATH=str(NETLIB), REMUL_BLAS_LOG="1")
    with (NETLIB / settings.format(letter)).open() as text:
        done = run(NETLIB / program.format(letter), env=environment, stdin=text, cwd=tmp_path)
    report = done.stdout + "".join(file.read_text() for file in tmp_path.glob("*.out"))
    log = log_of(done.stderr)
    sent = collections.Counter(name for name, verdict in log if re.match("sent($| [1-9])", verdict))
    print(dict(sent))
    for name in (letter + each for each in ROUTINES + HERMITIAN * (letter in "cz")):
        verdicts = [line for line in report.splitlines() if re.search(rf"(?i){name} *PASSED", line)]
        assert len(verdicts) >= 2, report
        assert sent[name] >= 400
    assert {verdict for _, verdict in log if not verdict.startswith("sent")} == {
        "stayed: an argument is bad",
        "stayed: there is nothing to multiply",
        "stayed: its triangle is one number",
    }
    assert not any(word in report for word in ("FAIL", "FATAL", "SUSPECT", "*****")), report
    assert WARNING not in done.stderr
    assert products(daemon) - before > sent.total()


def test_numpy(daemon):
    source = """
        for dtype in np.float32, np.float64, np.complex64, np.complex128:
            a, b = whole((33, 50), dtype), whole((50, 21), dtype)
            check(a, b)
            check(b.T, a.T)
            check(a[:, 3:40], np.asfortranarray(b)[3:40])
    """
    with sending(daemon, 12):
        assert run(*python(source), env=preloaded(daemon)).stderr == ""


def test_every_routine_has_every_name():
    library = ctypes.CDLL(LIBRARY)
    for letter in "sdcz":
        for routine in ROUTINES + HERMITIAN * (letter in "cz"):
            for form in "{}_", "{}_64_", "cblas_{}", "cblas_{}64_":
                for prefix in "", "scipy_":
                    assert hasattr(library, prefix + form.format(letter + routine))


@pytest.mark.parametrize(
    ("interface", "letters"), [("fortran", "sz"), ("column-major", "dc"), ("row-major", "dc")]
)
def test_every_routine_gives_what_the_own_blas_does(daemon, interface, letters):
    source = f"import routines; print(routines.sweep({interface!r}, {letters!r}))"
    done = run(*python(source), env=preloaded(daemon, REMUL_BLAS_LOG="1"))
    log = log_of(done.stderr)
    assert len(log) == int(done.stdout)
    assert len({name for name, _ in log}) == 2 * len(ROUTINES) + len(HERMITIAN)
    assert {verdict for _, verdict in log} <= {
        "sent",
        "sent 93% of its work",
        "sent 94% of its work",
    }


def test_rank_updates_in_strips(daemon):
    source = """
        import routines
        for name, flags in ("ssyrk", "UT"), ("cher2k", "LN"):
            routines.compare(name, "row-major", flags, 2100, 3)
    """
    assert logged(daemon, source) == [("ssyrk", "sent"), ("cher2k", "sent")]


@pytest.mark.parametrize("product", ["x.T @ x", "y @ y.T"])
def test_a_tall_matrix_goes_once_in_panels(daemon, product):
    source = f"""
        x = np.tile(whole((1001, 32), np.float32), (1100, 1))
        y = np.ascontiguousarray(x.T)
        assert np.array_equal({product}, 1100 * np.einsum("ki,kj", x[:1001], x[:1001]))
    """
    before = daemon.metric("remul_bytes_total", direction="in")
    with sending(daemon, 2 * 3):
        assert logged(daemon, source) == [("ssyrk", "sent")]
    assert daemon.metric("remul_bytes_total", direction="in") - before == 1001 * 1100 * 32 * 4


def test_over_grpc(start_daemon):
    source = """
        import routines
        routines.compare("dsyr2k", "row-major", "LT", 32, 300_000)
        routines.compare("ztrsm", "fortran", "RUCN", 600, 500)
    """
    daemon = start_daemon()
    Path(daemon.socket).unlink()
    assert logged(daemon, source) == [("dsyr2k", "sent"), ("ztrsm", "sent 94% of its work")]


def test_scipy_and_scikit_learn(daemon):
    extras.need("scipy", "sklearn")
    source = """
        from scipy.linalg import blas
        from sklearn.linear_model import Ridge
        from sklearn.metrics.pairwise import cosine_similarity
        x, y = whole((60, 7)), whole((60,))
        gram, centred = np.einsum("ki,kj", x, x), x - x.mean(0)
        unit = x / np.sqrt((x * x).sum(1, keepdims=True))
        assert np.allclose(np.cov(x.T), np.einsum("ki,kj", centred, centred) / 59)
        weights = Ridge(fit_intercept=False).fit(x, y).coef_
        assert np.allclose((gram + np.eye(7)) @ weights, y @ x)
        assert np.allclose(cosine_similarity(x), np.einsum("ik,jk", unit, unit))
        assert np.array_equal(blas.dsyrk(1, x, trans=1), np.triu(gram))
    """
    assert logged(daemon, source) == [("dsyrk", "sent")] * 4


def test_pytorch_sends_a_matrix_that_it_uses_twice_once(daemon):
    extras.need("torch")
    source = """
        import torch
        x = whole((300, 200), np.float32)
        t = torch.from_numpy(x)
        assert np.array_equal(t.T @ t, np.einsum("ki,kj", x, x))
    """
    before = daemon.metric("remul_bytes_total", direction="in")
    assert logged(daemon, source) == [("sgemm", "sent")]
    assert daemon.metric("remul_bytes_total", direction="in") - before == 300 * 200 * 4


def test_what_does_not_fit_the_device(start_daemon):
    source = """
        import routines
        x = np.tile(whole((1000, 16)), (600, 1))
        gram = 600 * np.einsum("ki,kj", x[:1000], x[:1000])
        assert np.array_equal(x.T @ x, gram)
        c = np.ones((16, 16))
        routines.call("dgemm", "row-major", "TN", 16, 16, len(x), 1.0, x, x, 2.0, c)
        assert np.array_equal(c, gram + 2)
    """
    daemon = start_daemon("--device-memory", "64MiB", "--workspace", "4MiB")
    (_, syrk), (_, gemm) = logged(daemon, source)
    assert (syrk.startswith("stayed: "), "memory" in syrk, gemm) == (True, True, "sent")


def test_the_log_counts_small_calls(daemon):
    source = "for _ in range(150): check(whole((2, 3)), whole((3, 4)))"
    assert logged(daemon, source, REMUL_BLAS_MIN_FLOPS="") == [
        ("dgemm", f"stayed: it has under 1e+09 operations ({count} such so far)")
        for count in (1, 10, 100)
    ]
    done = run(*python(source), env=preloaded(daemon, REMUL_BLAS_LOG="loud"))
    assert done.stderr == "remul: REMUL_BLAS_LOG is ignored; it must be 0 or 1\n"


@pytest.mark.parametrize(("least", "sent"), [("", 0), (" 1E5\r", 1), ("lots", 0)])
def test_small_products_stay(daemon, least, sent):
    source = "for n in 10, 50: check(whole((n, n)), whole((n, n)))"
    with sending(daemon, sent):
        done = run(*python(source), env=preloaded(daemon, REMUL_BLAS_MIN_FLOPS=least))
    assert ("REMUL_BLAS_MIN_FLOPS is ignored" in done.stderr) == (least == "lots")


def test_by_default_a_large_product_first_has_the_link_measured(daemon):
    before = products(daemon)
    source = """
        a, b, x = whole((900, 900)), whole((900, 900)), whole((900,))
        assert np.array_equal((a @ b) @ x, a @ (b @ x))
    """
    assert run(*python(source), env=preloaded(daemon, REMUL_BLAS_MIN_FLOPS="")).stderr == ""
    assert products(daemon) - before in (3, 4)


def test_without_a_server_it_warns_once(daemon):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = preloaded(daemon, REMUL_ADDRESS=f"127.0.0.1:{closed.getsockname()[1]}")
        done = run(
            *python("for _ in range(5): check(whole((9, 8)), whole((8, 7)))"), env=environment
        )
    assert done.stderr.count(WARNING) == done.stderr.count("\n") == 1


# Each sets the call's `arguments`, and the `expected` value of `result()`.
IN_MID_CALL = {
    "dgemm": """
        a, b, c = (whole((2000, 2000)) for _ in range(3))
        arguments = "NN", 2000, 2000, 2000, 1.0, a, b, 2.0, c
        expected, result = a @ (b @ x) + 2 * c @ x, lambda: c @ x
    """,
    "dsyrk": """
        a, c = np.tile(whole((1100, 2000)), (10, 1)), whole((2000, 2000))
        arguments = "LT", 2000, len(a), 1.0, a, 2.0, c
        both = lambda c: (np.tril(c) + np.tril(c, -1).T) @ x
        expected, result = (a @ x) @ a + 2 * both(c), lambda: both(c)
    """,
    "dtrmm": """
        a, b = whole((2000, 2000)), np.tile(whole((2000, 2000)), (3, 1))
        arguments = "RUNN", len(b), 2000, 2.0, a, b
        expected, result = 2 * b @ (np.triu(a) @ x), lambda: b @ x
    """,
    "dtrsm": """
        a, b = whole((2000, 2000)) + 1024 * np.eye(2000), np.tile(whole((2000, 2000)), (3, 1))
        arguments = "RUNN", len(b), 2000, 2.0, a, b
        expected, result = 2 * b @ x, lambda: b @ (np.triu(a) @ x)
    """,
}


@pytest.mark.parametrize(
    ("name", "calls"), [("dgemm", 0), ("dsyrk", 3), ("dtrmm", 2), ("dtrsm", 2)]
)
def test_the_result_is_right_when_the_server_dies_in_mid_call(start_daemon, name, calls):
    source = f"""
        import routines
        x = whole((2000,))
        {IN_MID_CALL[name]}
        routines.call({name!r}, "row-major", *arguments)
        assert np.allclose(result(), expected, rtol=0, atol=1e-6)
    """
    daemon = start_daemon(devices="cpu", environment={"OPENBLAS_NUM_THREADS": "1"})
    environment = preloaded(daemon, REMUL_BLAS_LOG="1")
    with subprocess.Popen(
        python(source), env=environment, text=True, stderr=subprocess.PIPE
    ) as program:
        eventually(
            lambda: (
                (products(daemon) >= calls and daemon.metric("remul_queue_jobs"))
                or program.poll() is not None
            )
        )
        daemon.kill()
        errors = program.communicate(timeout=PATIENCE)[1]
    assert (program.returncode, errors.count(WARNING)) == (0, 1), errors
    [(_, verdict)] = log_of(errors)
    assert re.match(r"sent [1-9]\d?% of its work: " if "tr" in name else "stayed: ", verdict)


def test_threads_and_forked_children(daemon):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        pairs = [(whole((20, 30)), whole((30, 10))) for _ in range(40)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check, *zip(*pairs)))
        child = os.fork()
        check(*pairs[child == 0])
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """
    with sending(daemon, 42):
        assert WARNING not in run(*python(source), env=preloaded(daemon)).stderr


def test_a_program_with_a_grpc_of_its_own(daemon):
    source = """
        import remul
        a, b = whole((9, 8)), whole((8, 7))
        with remul.connect(transport="grpc") as client:
            assert np.array_equal(client.matmul(a, b), a @ b)
    """
    with sending(daemon, 2):
        assert WARNING not in run(*python(source), env=preloaded(daemon)).stderr


def test_the_example(daemon):
    with sending(daemon, 3):
        done = run(
            sys.executable, ROOT / "examples/unchanged_numpy.py", "300", env=preloaded(daemon)
        )
    assert "matches NumPy" in done.stdout


def test_a_fork_that_runs_no_hooks(daemon):
    source = """
        import ctypes
        check(whole((20, 30)), whole((30, 10)))
        child = ctypes.PyDLL(None)._Fork()
        random = np.random.default_rng(child)
        for _ in range(100):
            check(whole((20, 30)), whole((30, 10)))
        if not child:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    with sending(daemon, 201):
        environment = preloaded(daemon, OPENBLAS_NUM_THREADS="1")
        assert WARNING not in run(*python(source), env=environment).stderr


@pytest.mark.parametrize("runtime", [[], ["-static-libasan"]])
def test_a_program_built_with_address_sanitizer(daemon, tmp_path, runtime):
    (tmp_path / "main.c").write_text("""
        void dgemm_(const char*, const char*, int*, int*, int*, double*, double*, int*, double*,
                    int*, double*, double*, int*);
        int main(void) {
          int n = 1;
          double a = 3, c = 0, one = 1, zero = 0;
          dgemm_("N", "N", &n, &n, &n, &one, &a, &n, &a, &n, &zero, &c, &n);
          return c != 9;
        }
    """)
    run("gcc", "-fsanitize=address", *runtime, "main.c", "-lopenblas", "-o", "main", cwd=tmp_path)
    assert WARNING in run(tmp_path / "main", env=preloaded(daemon)).stderr
