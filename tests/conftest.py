import contextlib

import pytest
import reference
from remuld import Daemon


@pytest.fixture(autouse=True)
def _seeded():
    reference.reseed()


@pytest.fixture(scope="session")
def daemon():
    with contextlib.closing(Daemon("--device-memory", "2GiB")) as running:
        yield running


@pytest.fixture
def start_daemon():
    """Starts daemons that one test has to itself."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            contextlib.closing(Daemon(*flags, **options))
        )


@pytest.fixture(params=["local", "grpc"])
def lane(request):
    return request.param


@pytest.fixture
def client(daemon, lane):
    with daemon.connect(lane) as connected:
        assert connected.transport == lane
        yield connected
        for named in *connected.list(), *connected.programs(), *connected.indexes():
            named.delete()
