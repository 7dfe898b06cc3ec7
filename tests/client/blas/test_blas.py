"""Unchanged programs, with libremul_blas.so preloaded."""

import contextlib
import socket
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
from remuld import BIN_DIR, PATIENCE, ROOT, eventually, run

LIBRARY = str(BIN_DIR.parent / "lib/libremul_blas.so")
NETLIB = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
WARNING = "remul: using the program's own BLAS"

PRELUDE = """
import os, sys
import numpy as np
random = np.random.default_rng(0)

def whole(shape, dtype=float):
    parts = random.integers(-4, 5, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)

def check(a, b):
    assert np.array_equal(a @ b, np.einsum("ik,kj", a, b))  # einsum uses no BLAS.
"""


def preloaded(daemon, **more):
    return daemon.environment(LD_PRELOAD=LIBRARY, REMUL_BLAS_MIN_FLOPS="0") | more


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
    environment = preloaded(daemon, LD_LIBRARY_PATH=str(NETLIB))
    with (NETLIB / settings.format(letter)).open() as text:
        done = run(NETLIB / program.format(letter), env=environment, stdin=text, cwd=tmp_path)
    report = done.stdout + "".join(file.read_text() for file in tmp_path.glob("*.out"))
    verdicts = [line for line in report.splitlines() if f"{letter}gemm " in line.lower()]
    print(*verdicts, f"{products(daemon) - before:.0f} products were sent", sep="\n")
    assert len(verdicts) >= 2
    assert all("PASSED" in line for line in verdicts), report
    assert not any(word in report for word in ("FAIL", "FATAL", "SUSPECT", "*****")), report
    assert WARNING not in done.stderr
    assert products(daemon) - before > 5000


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


def test_beta_applies_once_when_the_server_dies_in_mid_call(start_daemon):
    source = """
        import ctypes
        from ctypes import c_double, c_int64, c_void_p
        names = [f"{start}cblas_dgemm{end}" for start in ("scipy_", "") for end in ("64_", "")]
        theirs = ctypes.CDLL(np._core._multiarray_umath.__file__)
        gemm = getattr(ctypes.CDLL(None), next(name for name in names if hasattr(theirs, name)))
        a, b, c, x = (whole((2000, 2000)) for _ in range(4))
        check(a[:9], b[:, :9])
        expected = a @ (b @ x[0]) + 2 * c @ x[0]
        n, (pa, pb, pc) = c_int64(2000), (c_void_p(each.ctypes.data) for each in (a, b, c))
        print(flush=True)
        sys.stdin.readline()
        gemm(101, 111, 111, n, n, n, c_double(1), pa, n, pb, n, c_double(2), pc, n)
        assert np.array_equal(c @ x[0], expected)
    """
    daemon = start_daemon(devices="cpu", environment={"OPENBLAS_NUM_THREADS": "1"})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(python(source), env=preloaded(daemon), text=True, **pipes) as program:
        program.stdout.readline()
        print(file=program.stdin, flush=True)
        eventually(lambda: daemon.metric("remul_queue_jobs") or program.poll() is not None)
        daemon.kill()
        errors = program.communicate(timeout=PATIENCE)[1]
    assert (program.returncode, errors.count(WARNING)) == (0, 1), errors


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
