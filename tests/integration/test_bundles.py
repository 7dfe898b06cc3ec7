"""Responses that share a packet on the local lane."""

import numpy as np
import pytest
from reference import assert_same, whole
from wire import Local, inline

DEPTH = 8
W = "stored { name: 'w' }"


def answers(daemon, device, calls, width, bundles):
    """Lets calls merge, checks each one's answer, and returns how many each packet held."""
    rows, w = whole((calls, 1, DEPTH)), whole((DEPTH, width))
    with daemon.connect("grpc") as client, Local(daemon, bundles=bundles) as local:
        client.put(w, "w")
        with device.failing("stalled"):
            ids = [
                local.send(f"execute {{ ops {{ gemm {{ a {inline(row)} b {{ {W} }} }} }} }}")
                for row in rows
            ]
            daemon.wait_for_jobs(calls)
        # Reading nothing until all have ended leaves most of them waiting for room.
        daemon.wait_for_jobs(0)
        results, counts = {}, []
        while sum(counts) < calls:
            packet = local.receive()
            assert (packet.id == 0) == bool(packet.bundle)
            responses = packet.bundle or [packet]
            results |= {each.id: each.execute.results[0].outputs[0].data for each in responses}
            counts.append(len(responses))
        daemon.wait_for_replies()
    assert daemon.metric("remul_merge_size_bucket", le="1") < calls / 2
    got = np.array([np.frombuffer(results[each], np.float32) for each in ids])
    assert_same(got, rows[:, 0] @ w)
    return counts


@pytest.mark.parametrize(("calls", "width"), [(21, 4), (1000, 4), (300, 960)])
def test_merged_calls_are_answered_in_bundles(start_on_fake_gpu, device, calls, width):
    assert 1 < max(answers(start_on_fake_gpu(), device, calls, width, bundles=True)) <= 16


@pytest.mark.parametrize(("width", "bundles"), [(4, False), (2048, True)])
def test_a_response_comes_alone_if_long_or_unasked(start_on_fake_gpu, device, width, bundles):
    assert max(answers(start_on_fake_gpu(), device, 100, width, bundles)) == 1
