"""What `./dev package` makes works away from the checkout."""

import contextlib
import sys

import pytest
import remuld
from remuld import ROOT, run

pytestmark = pytest.mark.download


@pytest.fixture(scope="module")
def packages():
    run(ROOT / "dev", "package", timeout=None)  # It may have to build.
    return lambda pattern: max(
        (ROOT / "build/dist").glob(pattern), key=lambda file: file.stat().st_mtime
    )


def test_the_deb_serves_a_program_that_cmake_builds_against_it(packages, tmp_path, monkeypatch):
    assert "libgrpc++" in run("dpkg-deb", "--field", packages("*.deb"), "Depends").stdout
    run("dpkg-deb", "--extract", packages("*.deb"), tmp_path)
    (tmp_path / "main.cc").write_text((ROOT / "examples/quickstart.cc").read_text())
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(user LANGUAGES C CXX)
        find_package(remul 0.1 REQUIRED)
        add_executable(main main.cc)
        target_link_libraries(main PRIVATE remul::client)
    """)
    run("cmake", "-GNinja", "-Bout", f"-DCMAKE_PREFIX_PATH={tmp_path}/usr", cwd=tmp_path)
    run("ninja", "-Cout", cwd=tmp_path, timeout=None)
    monkeypatch.setattr(remuld, "REMULD", tmp_path / "usr/bin/remuld")
    with contextlib.closing(remuld.Daemon()) as daemon:
        run(tmp_path / "out/main", env=daemon.environment())
        assert daemon.metric("remul_flops_total") > 0


@pytest.mark.parametrize("pattern", ["*.whl", "*.tar.gz"])
def test_the_python_package_multiplies(packages, daemon, tmp_path, pattern):
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, packages(pattern)
    )
    source = "import remul; print(remul.__file__, remul.matmul([2.0], [3.0]))"
    printed = daemon.run_script(source, PYTHONPATH=str(tmp_path))
    assert printed == f"{tmp_path}/remul/__init__.py 6.0\n"
    info = run(tmp_path / "bin/remul", "info", env=daemon.environment(PYTHONPATH=str(tmp_path)))
    assert "cpu" in info.stdout.lower()
