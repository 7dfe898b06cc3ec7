"""What one tenant can and cannot do to another."""

import signal

import numpy as np
import pytest
from reference import F32, assert_same, whole
from remuld import eventually, refusal
from wire import COLUMN, METHODS, PRODUCT, ROW, Grpc, Local

import remul

ANN, BOB, NEW = (f"{name}-0123456789abcdef" for name in ("ann", "bob", "new"))


@pytest.fixture
def tokens(tmp_path):
    return tmp_path / "tokens.toml"


@pytest.fixture
def shared_daemon(start_daemon, tokens):
    """Starts a daemon of two tenants, the first of which has `quotas`."""

    def start(quotas="", *flags):
        tokens.write_text(f'[ann]\ntoken = "{ANN}"\n{quotas}\n[bob]\ntoken = "{BOB}"\n')
        return start_daemon("--tokens", tokens, *flags)

    return start


def reload(daemon, tokens, text, outcome="read the tokens again"):
    before = daemon.log().count(outcome)
    tokens.write_text(text)
    daemon.signal(signal.SIGHUP)
    eventually(lambda: daemon.log().count(outcome) > before)


def test_names_are_private(shared_daemon, lane):
    daemon, secret, other = shared_daemon(), whole((64, 64)), whole((3, 3))
    with daemon.connect(lane, token=ANN) as ann, daemon.connect(lane, token=BOB) as bob:
        before = bob.info()
        generation = ann.put(secret, "w").generation
        ann.empty(1 << 20)
        assert bob.info() == before
        assert bob.list() == []
        for attempt in bob.get, bob.delete, lambda name: bob.append(name, secret):
            with pytest.raises(remul.NotFound):
                attempt("w")
        with pytest.raises(remul.FailedPrecondition):
            bob.put(other, "w", if_generation=generation)
        assert_same(bob.put(other, "w", if_generation=0).numpy(), other)
        bob.delete("w")
        assert ann.get("w").generation == generation
        assert_same(ann.get("w").numpy(), secret)


def test_anothers_handles_are_answered_like_those_that_never_were(shared_daemon):
    daemon = shared_daemon()
    with Grpc(daemon, ANN) as ann, Grpc(daemon, BOB) as bob, Local(daemon, ANN) as local:
        lease, matrix = ann.lease(), "layout { data_type: DATA_TYPE_F32 shape: [1, 2] }"
        put = f"ops {{ copy {{ source {ROW} output {{ store {{}} }} }} }} lease: 'KEY'"
        stored = ann.call("Execute", put.replace("KEY", lease)).results[0].outputs[0].stored.handle
        upload = ann.call("BeginUpload", f"{matrix} lease: '{lease}'").upload
        region = local.register(4096).register_region.region
        tensor, view = "tensor { handle: 'KEY' }", f"{{ {matrix} region: 'KEY' }}"
        attempts = [
            (
                stored,
                "Execute",
                f"ops {{ gemm {{ a {{ stored {{ handle: 'KEY' }} }} b {COLUMN} }} }}",
            ),
            (stored, "StatTensor", tensor),
            (stored, "ReadTensor", tensor),
            (region, "Execute", f"ops {{ copy {{ source {view} }} }}"),
            (region, "Execute", f"ops {{ copy {{ source {ROW} output {{ region {view} }} }} }}"),
            (lease, "Execute", put),
            (lease, "BeginUpload", f"{matrix} lease: 'KEY'"),
            (stored, "DeleteTensor", tensor),
            (upload, "AbortUpload", "upload: 'KEY'"),
            (lease, "CloseLease", "lease: 'KEY'"),
        ]
        only_refused = [
            (lease, "OpenLease", "lease: 'KEY'"),
            (upload, "WriteUpload", "upload: 'KEY' data: 'abcd'"),
            (upload, "FinishUpload", "upload: 'KEY'"),
        ]
        for key, method, text in attempts + only_refused:
            unknown = key[::-1]
            code, message = bob.failure(method, text.replace("KEY", key))
            assert code == "NOT_FOUND", method
            assert bob.failure(method, text.replace("KEY", unknown)) == (
                code,
                message.replace(key, unknown),
            )
        with Local(daemon, BOB) as intruder:
            assert intruder.call(f"release_region {{ region: '{region}' }}").error.code == 5
        for key, method, text in attempts:
            ann.call(method, text.replace("KEY", key))


def test_recycled_memory_shows_nothing(shared_daemon, lane):
    daemon = shared_daemon("", "--device-memory", "256MiB")
    with daemon.connect(lane, token=ANN) as ann, daemon.connect(lane, token=BOB) as bob:
        for n in 3, 67, 513, 1100:
            secret = np.full((n + 8, n + 8), np.nan, F32)
            ann.matmul(secret, ann.put(secret), keep=True).delete()
            ann.matmul(secret, secret)
            zeros = np.zeros((n, n), F32)
            assert_same(bob.matmul(zeros[:, :0], zeros[:0]), zeros)
            assert_same(bob.matmul(zeros, zeros, alpha=0, keep=True).numpy(), zeros)
            assert_same(bob.matmul(bob.put(zeros), bob.put(zeros).T), zeros)
            bob.put(zeros, "rows")
            assert not bob.append("rows", zeros[:1]).numpy().any()
    with Grpc(daemon, BOB) as bob:
        begin = f"layout {{ data_type: DATA_TYPE_F32 shape: [67, 67] }} lease: '{bob.lease()}'"
        upload = bob.call("BeginUpload", begin).upload
        assert bob.failure("ReadTensor", f"tensor {{ handle: '{upload}' }}")[0] == "NOT_FOUND"
        assert bob.failure("FinishUpload", f"upload: '{upload}'")[0] == "FAILED_PRECONDITION"


def test_every_call_needs_a_token(shared_daemon):
    daemon = shared_daemon()
    with Grpc(daemon) as nobody, Grpc(daemon, NEW) as stranger:
        for method in METHODS:
            assert nobody.failure(method)[0] == stranger.failure(method)[0] == "UNAUTHENTICATED"
    with Local(daemon, NEW) as stranger:
        assert stranger.greeting.error.code == remul.Unauthenticated.code


def test_a_device_quota_binds_one_tenant(shared_daemon, lane):
    daemon, megabyte = shared_daemon('device_memory = "1536KiB"'), whole((512, 512))
    with daemon.connect(lane, token=ANN) as ann, daemon.connect(lane, token=BOB) as bob:
        first = ann.put(megabyte)
        with pytest.raises(remul.ResourceExhausted, match=r"tenant's quota of .*memory"):
            ann.put(megabyte)
        with pytest.raises(remul.ResourceExhausted, match="tenant's quota"):
            ann.matmul(first, first, keep=True)
        assert bob.put(np.tile(megabyte, 4)).nbytes == 4 << 20
        first.delete()
        assert_same(ann.put(megabyte).numpy(), megabyte)


def test_quotas_of_pinned_memory_queued_bytes_and_descriptors(shared_daemon):
    daemon = shared_daemon("pinned_memory = 8192\nqueue_memory = 20000\ndescriptors = 3")
    with Local(daemon, ANN) as ann, Local(daemon, BOB) as bob:
        assert "tenant's quota of pinned memory" in ann.register(12288).error.message
        assert ann.register(8192).register_region.region
        assert bob.register(12288).register_region.region

        many = f"execute {{ {PRODUCT * 8} }}"
        assert "tenant's quota of memory for queued" in ann.call(many).error.message
        assert len(bob.call(many).execute.results) == 8
        with Grpc(daemon, ANN) as second, Local(daemon, ANN) as third:
            assert (
                "tenant's quota of memory for queued" in second.failure("Execute", PRODUCT * 8)[1]
            )
            assert third.greeting.hello.lease
            with Local(daemon, ANN) as fourth, Grpc(daemon, ANN) as fifth, Grpc(daemon, BOB) as his:
                assert "tenant's quota of descriptors" in fourth.greeting.error.message
                assert "tenant's quota of descriptors" in fifth.failure("Execute", PRODUCT)[1]
                assert his.call("Execute", PRODUCT).results


def test_a_revoked_token_loses_its_leases_and_its_tenant_keeps_its_names(
    shared_daemon, tokens, lane
):
    daemon, w = shared_daemon(), whole((8, 8))
    with daemon.connect(lane, token=ANN) as ann, daemon.connect(lane, token=BOB) as bob:
        ann.put(w, "w")
        hers, his = ann.put(w), bob.put(w)
        assert daemon.metric("remul_held", budget="tensors", tenant="ann") == 2
        reload(daemon, tokens, f'[ann]\ntoken = "{NEW}"\n[bob]\ntoken = "{BOB}"\n')
        eventually(lambda: daemon.metric("remul_held", budget="tensors", tenant="ann"), equals=1)
        assert daemon.metric("remul_held", budget="leases", tenant="ann") == 0
        with pytest.raises(remul.Unauthenticated):
            ann.matmul(w, hers)
        assert_same(w @ his, w @ w)
    with daemon.connect(lane, token=NEW) as ann:
        assert_same(ann.get("w").numpy(), w)


def test_a_faulty_file_on_reload_changes_nothing_and_no_token_is_logged(shared_daemon, tokens):
    daemon = shared_daemon("", "--log-level", "debug")
    for text in "", f"[ann]\ntoken = {NEW}\n", f'"{NEW}" = 1\n', f"[ann]\n{NEW} = 1\n":
        reload(daemon, tokens, text, "keeping the tokens as they were")
    with daemon.connect(token=ANN) as ann:
        assert ann.matmul([2.0], [3.0]) == 6
    assert daemon.stop() == 0
    assert "tenant=ann" in daemon.log()
    assert "0123456789abcdef" not in daemon.log()


def test_a_token_file_as_people_save_it(start_daemon, tokens):
    text = f'\ufeff# Ours\r\n\r\n[ann]\r\nTokens = [" {ANN} "]\r\nDevice-Memory = "1 kib"'
    tokens.write_bytes(text.encode())
    with (
        start_daemon("--tokens", tokens).connect(token=ANN) as ann,
        pytest.raises(remul.ResourceExhausted, match=r"quota .* is 1024 "),
    ):
        ann.put(whole((64, 64)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# None yet\n", "it has no tenant"),
        (f'token = "{ANN}"', "line 1: a key belongs under a tenant"),
        (f"[ann]\ntoken = \u201c{ANN}\u201d", "line 2: this is not TOML"),
        ('[ann]\ntoken = "short"', "line 2: a token is 16 to 1024"),
        (f'[ann]\ntoken = "{ANN}"\n[bob]\ntoken = "{ANN}"', "this token is on line"),
        ('["a\\nb"]', "line 1: a tenant's name is"),
        ("[ann]\nweight = nan", "line 2: weight is a number"),
        ('[ann]\nqueue_memory = "lots"', "line 2: queue_memory is a whole number"),
        ("[ann]\nwieght = 2", "line 2: the keys are"),
    ],
)
def test_a_faulty_token_file_stops_the_start(tokens, text, cause):
    tokens.write_text(text)
    message = refusal("--tokens", tokens)
    assert cause in message
    assert ANN not in message


def test_tokens_in_the_config_file_of_a_variable_are_demanded(start_daemon, tokens, lane):
    tokens.write_bytes(
        f'[ann]\rtoken = "{ANN}"\rdevice_memory =\xa0"1.5MiB"\rweight = "2"'.encode()
    )
    config = tokens.with_name("remuld.toml")
    config.write_text('tokens = "tokens.toml"\n')
    daemon = start_daemon(environment={"REMULD_CONFIG": str(config)})
    with pytest.raises(remul.Unauthenticated), daemon.connect(lane) as nobody:
        nobody.list()
    with daemon.connect(lane, token=ANN) as ann:
        ann.put(whole((1200, 256)), "w")
        with pytest.raises(remul.ResourceExhausted):
            ann.put(whole((400, 256)), "more")
