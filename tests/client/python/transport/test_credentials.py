"""Tokens and TLS, as a client uses them."""

import asyncio
import codecs
import socket
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from certificates import Authority
from reference import assert_same, whole
from remuld import PATIENCE

import remul
from remul.v1.local_pb2 import IdentifyResponse, LocalRequest, LocalResponse

TOKEN = "secret-0123456789abcdef"


@pytest.fixture
def guarded(start_daemon, tmp_path):
    (tmp_path / "tokens.toml").write_text(f'[search]\ntoken = "{TOKEN}"\n')
    return start_daemon("--tokens", str(tmp_path / "tokens.toml"))


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


def use_every_kind_of_call(client):
    a = whole((1200, 1000))  # Streamed both ways.
    assert_same(client.put(a).numpy(), a)
    assert_same(client.submit(a[:2], a[0]).result(PATIENCE), a[:2] @ a[0])


def test_a_token_names_the_tenant(guarded, lane, monkeypatch):
    with remul.connect(guarded.address, transport=lane, token=TOKEN) as client:
        use_every_kind_of_call(client)
        assert (client.transport, client.info().tenant) == (lane, "search")
        assert client.info().limits.max_leases > 0

    async def tenant():
        async with remul.aio.connect(guarded.address, transport=lane) as client:
            return (await client.info()).tenant

    monkeypatch.setenv("REMUL_TOKEN", f"\ufeff{TOKEN}\r\n")
    assert asyncio.run(tenant()) == "search"


def test_a_bad_token_is_refused_and_not_repeated(guarded):
    ways = {"address": guarded.address}, {"transport": "local", "socket": guarded.socket}
    for token, error in [
        ("", remul.Unauthenticated),
        (TOKEN + "x", remul.Unauthenticated),
        (f"{TOKEN}\n{TOKEN}", remul.InvalidArgument),
        (TOKEN + "é", remul.InvalidArgument),
        (TOKEN.encode(), TypeError),
    ]:
        for way in ways:
            with pytest.raises(error, match="token") as caught:
                remul.connect(**way, token=token)
            assert TOKEN not in "".join(traceback.format_exception(caught.value))
    assert guarded.stop() == 0
    assert "UNAUTHENTICATED" in guarded.log()
    assert TOKEN not in guarded.log()


def test_another_servers_socket_never_sees_the_token(guarded, tmp_path):
    def serve():
        packets = []
        with listener.accept()[0] as connection:
            while packet := connection.recv(1 << 16):
                packets.append(packet)
                call = LocalRequest.FromString(packet).id
                reply = LocalResponse(id=call, identify=IdentifyResponse(instance="another"))
                connection.send(reply.SerializeToString())
        return packets

    path = str(tmp_path / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        listener.settimeout(PATIENCE)
        with ThreadPoolExecutor() as pool:
            served = pool.submit(serve)
            with remul.connect(guarded.address, socket=path, token=TOKEN) as client:
                assert client.transport == "grpc"
    (packet,) = served.result()
    assert LocalRequest.FromString(packet).WhichOneof("call") == "identify"


def test_tls(start_daemon, daemon, authority, tmp_path, monkeypatch):
    secure = start_daemon(*authority.server_flags("DNS:localhost"))
    by_name = secure.address.replace("127.0.0.1", "localhost")
    trusting = remul.Tls(ca=authority.cert)
    with remul.connect(by_name, transport="grpc", tls=trusting) as client:
        use_every_kind_of_call(client)
    for address, tls, cause in [
        (by_name, True, "not trusted"),
        (secure.address, trusting, "another name than 127.0.0.1"),
        (by_name, None, "may want TLS"),
        (daemon.address, trusting, "(no|not use) TLS"),
    ]:
        with pytest.raises(remul.Unavailable, match=cause):
            remul.connect(address, tls=tls)

    saved = tmp_path / "notepad.pem"
    saved.write_bytes(codecs.BOM_UTF8 + authority.cert.read_bytes().replace(b"\n", b"\r\n"))
    with remul.connect(secure.address, tls=remul.Tls(ca=saved, server_name="localhost")) as client:
        assert client.transport == "local"
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.cert))  # Where the system's roots are.
    with remul.connect(by_name, transport="grpc", tls=True) as client:
        assert client.matmul([2.0], [3.0]) == 6


def test_mutual_tls(start_daemon, daemon, authority, tmp_path, monkeypatch):
    secure = start_daemon(*authority.server_flags(), "--tls-client-ca", str(authority.cert))
    for cert, key in (None, None), Authority(tmp_path, "stranger").issue("client"):
        with pytest.raises(remul.Unavailable, match="client certificate"):
            remul.connect(secure.address, tls=remul.Tls(ca=authority.cert, cert=cert, key=key))
    cert, key = authority.issue("client")
    for name, path in ("CA", authority.cert), ("CERT", cert), ("KEY", key):
        monkeypatch.setenv(f"REMUL_TLS_{name}", str(path))
    for address, tls in (secure.address, None), (daemon.address, False):
        with remul.connect(address, transport="grpc", tls=tls) as client:
            assert client.matmul([2.0], [3.0]) == 6


def test_bad_tls_files_are_named(daemon, authority, tmp_path):
    (cert, key), other = authority.issue("one"), authority.issue("other")
    locked = tmp_path / "locked.key"
    lock = ["openssl", "pkey", "-in", key, "-out", locked, "-aes128", "-passout", "pass:words"]
    subprocess.run(lock, check=True)
    for files, cause in [
        ({"ca": tmp_path / "absent.pem"}, "absent.pem: No such file"),
        ({"ca": key}, "one.key holds no certificate"),
        ({"cert": cert}, "go together"),
        ({"cert": cert, "key": other.key}, "other.key are not a certificate and its own key"),
        ({"cert": cert, "key": locked}, "passphrase"),
        ({"cert": cert, "key": key.read_text()}, "^the TLS key is PEM text; give the path[a-z ]*$"),
    ]:
        with pytest.raises(remul.InvalidArgument, match=cause):
            remul.connect(daemon.address, tls=remul.Tls(**files))
    with pytest.raises(TypeError, match="tls"):
        remul.connect(daemon.address, tls="ca.pem")
