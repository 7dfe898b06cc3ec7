"""Certificates that clients would refuse, and renewed ones."""

import signal

import pytest
from certificates import Authority
from remuld import eventually, refusal

import remul

DAY = 86400


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def flags(identity):
    return "--tls-cert", identity.cert, "--tls-key", identity.key


def connect(daemon, authority, identity=(None, None)):
    tls = remul.Tls(ca=authority.cert, cert=identity[0], key=identity[1])
    return daemon.connect("grpc", tls=tls)


def serves(*arguments):
    try:
        with connect(*arguments) as client:
            return client.matmul([2.0], [3.0]) == 6
    except remul.Unavailable:
        return False


def reload(daemon, outcome="read the certificate again"):
    before = daemon.log().count(outcome)
    daemon.signal(signal.SIGHUP)
    eventually(lambda: daemon.log().count(outcome) > before)


@pytest.mark.parametrize(
    ("start", "end", "cause"), [(-2, -1, "expired at 20"), (1, 2, "is not valid until 20")]
)
def test_one_that_is_out_of_date_stops_the_start(authority, start, end, cause):
    server = authority.issue("server")
    authority.set_dates(server.cert, start * DAY, end * DAY)
    assert f"server.pem {cause}" in refusal(*flags(server))
    assert f"server.pem {cause}" in refusal("--check", *flags(server))


def test_a_weak_key_stops_the_start(authority):
    assert "key too small" in refusal(*flags(authority.issue("server", key="rsa:512")))


@pytest.mark.parametrize("key", ["rsa:2048", "P-256", "P-384", "P-521", "ED25519"])
def test_a_key_that_grpcio_may_not_take_is_named(start_daemon, authority, key):
    daemon = start_daemon(*flags(authority.issue("server", key=key)))
    if key in ("P-521", "ED25519"):
        assert f"server.key is of type {key}, " in daemon.log()
    else:
        assert "--tls-key" not in daemon.log()
        assert serves(daemon, authority)


def test_an_expired_authority_of_clients_is_named(start_daemon, authority):
    old = authority.issue("old")
    authority.set_dates(old.cert, -2 * DAY, -DAY)
    daemon = start_daemon(*authority.server_flags(), "--tls-client-ca", old.cert)
    assert "old.pem: certificate 1 expired at" in daemon.log()


def test_one_that_expires_in_use_is_logged_and_renewed(start_daemon, authority):
    server = authority.issue("server")
    daemon = start_daemon(*flags(server))
    with connect(daemon, authority) as earlier:
        kept = earlier.put([2.0])
        authority.set_dates(server.cert, -DAY, 3)
        reload(daemon)
        eventually(lambda: "renew it and send SIGHUP" in daemon.log())
        eventually(lambda: not serves(daemon, authority))
        authority.issue("server")
        reload(daemon)
        assert serves(daemon, authority)
        assert earlier.matmul(kept, [3.0]) == 6


def test_a_bad_renewal_changes_nothing(start_daemon, authority):
    server = authority.issue("server")
    daemon = start_daemon(*flags(server))
    for spoil in (
        lambda: authority.set_dates(server.cert, DAY, 2 * DAY),
        lambda: server.key.write_bytes(authority.issue("other").key.read_bytes()),
        server.cert.unlink,
    ):
        spoil()
        reload(daemon, "keeping the certificate as it was")
        assert serves(daemon, authority)


def test_the_authorities_of_clients_are_read_again(start_daemon, authority, tmp_path):
    other, trusted = Authority(tmp_path, "other"), tmp_path / "trusted.pem"
    callers = authority.issue("ann"), other.issue("bob"), (None, None)
    trusted.write_bytes(authority.cert.read_bytes())
    daemon = start_daemon(*authority.server_flags(), "--tls-client-ca", trusted)
    assert [serves(daemon, authority, each) for each in callers] == [True, False, False]
    trusted.write_bytes(other.cert.read_bytes())
    reload(daemon)
    assert [serves(daemon, authority, each) for each in callers] == [False, True, False]
