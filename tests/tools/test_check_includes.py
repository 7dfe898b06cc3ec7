"""Each include rule can fail, and allows what it should."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "tools/check_includes.py"


def check(root, file, header):
    files = {file: f'// A file.\n#include "{header}"\n', "common/wire.h": '#include "op.pb.h"\n'}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([sys.executable, CHECK, file], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "header", "rule"),
    [
        ("server/store/a.h", "server/job/b.h", "later layer"),
        ("server/misc/a.h", "string", "not one of the layers"),
        ("server/store/a.h", "../job/b.h", "from the project's root"),
        ("server/executor/a.cc", "cuda_runtime.h", "CUDA headers belong"),
        ("server/backend/cpu/a.cc", "cublasLt.h", "CUDA headers belong"),
        ("server/program/a.h", "server/store/b.h", "later layer"),
        ("client/cpp/base/a.h", "client/cpp/request/b.h", "later layer"),
        ("client/cpp/transport/grpc/a.h", "client/cpp/transport/local/b.h", "later layer"),
        ("client/cpp/cluster/a.h", "client/cpp/results.h", "later layer"),
        ("client/cpp/misc/a.h", "string", "not one of the layers"),
        ("client/cpp/cluster/a.h", "remul/client.h", "this public header"),
        ("client/cpp/base/a.h", "remul/operand.h", "this public header"),
        ("client/cpp/session/a.cc", "grpcpp/grpcpp.h", "gRPC headers belong"),
        ("client/cpp/a.cc", "cuda.h", "CUDA headers belong"),
        ("server/daemon/a.cc", "grpcpp/grpcpp.h", "gRPC headers belong"),
        ("server/transport/local/a.cc", "remul/v1/b.grpc.pb.h", "gRPC headers belong"),
        ("server/service/a.cc", "prometheus/counter.h", "Prometheus headers belong"),
        ("server/scheduler/a.cc", "remul/v1/op.pb.h", "protobuf headers belong"),
        ("server/job/a.cc", "common/wire.h", "protobuf headers belong"),
        ("client/load/a.cc", "server/core/b.h", "nothing from server/"),
        ("common/a.cc", "server/core/b.h", "nothing from server/"),
        ("server/daemon/a.cc", "client/cpp/b.h", "nothing from client/"),
        ("examples/a.cc", "tests/support/b.h", "nothing from tests/"),
        ("client/cpp/include/remul/a.h", "grpcpp/channel.h", "nothing of gRPC"),
        ("client/cpp/include/remul/a.h", "remul/v1/op.pb.h", "nothing of protobuf"),
        ("client/cpp/include/remul/a.h", "common/layout.h", "only public headers"),
    ],
)
def test_a_broken_rule_is_named_with_its_line(tmp_path, file, header, rule):
    run = check(tmp_path, file, header)
    assert run.returncode == 1
    assert f"{file}:2: {header}: " in run.stderr
    assert rule in run.stderr


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("server/job/a.h", "server/store/b.h"),
        ("server/job/a.h", "server/job/b.h"),
        ("server/backend/cuda/a.cu", "cuda_bf16.h"),
        ("server/transport/grpc/a.cc", "remul/v1/b.grpc.pb.h"),
        ("server/daemon/a.cc", "prometheus/counter.h"),
        ("server/service/a.cc", "common/wire.h"),
        ("client/cpp/transport/grpc/a.cc", "grpcpp/grpcpp.h"),
        ("client/cpp/transport/local/a.cc", "client/cpp/transport/grpc/b.h"),
        ("client/cpp/request/a.h", "remul/v1/op.pb.h"),
        ("client/cpp/session/a.h", "remul/array.h"),
        ("client/cpp/a.cc", "client/cpp/cluster/b.h"),
        ("client/cpp/include/remul/a.h", "remul/dtype.h"),
        ("tests/bench/a.cc", "cublasXt.h"),
    ],
)
def test_an_allowed_include_passes(tmp_path, file, header):
    run = check(tmp_path, file, header)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(("folder", "status"), [("session/", 1), ("", 0)])
def test_only_the_top_of_the_client_uses_the_public_classes(tmp_path, folder, status):
    run = check(tmp_path, f"client/cpp/{folder}a.h", 'string"\nRemoteTensor tensor; // "')
    assert (run.returncode, "a.h:3: RemoteTensor" in run.stderr) == (status, status == 1)
