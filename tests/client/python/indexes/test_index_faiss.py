"""The neighbours and scores of FAISS's flat indexes, on MiniLM's embeddings of the manual."""

import re

import extras
import numpy as np
import pytest
from indexes import METRICS
from remuld import ROOT

K = 10


@pytest.fixture(scope="module")
def embeddings(daemon):
    extras.need_hub("faiss", "tokenizers")
    import remul.models

    text = " ".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))
    phrases = re.findall(r"(?:\b[A-Za-z]+ ){5}", text)
    with daemon.connect() as client:
        encoder = remul.models.load(client, "sentence-transformers/all-MiniLM-L6-v2")
        vectors = encoder.encode([*dict.fromkeys(map(str.lower, phrases))][:640])
        encoder.program.delete()
    assert len(vectors) == 640
    # They come with length 1, under which the three metrics would agree.
    return vectors * np.random.default_rng(0).uniform(0.7, 1.4, (640, 1)).astype("f4")


@pytest.mark.download
@pytest.mark.parametrize("metric", METRICS)
def test_against_faiss(client, embeddings, metric):
    import faiss

    def theirs_of(vectors):
        return (
            vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            if metric == "cosine"
            else vectors
        )

    def compare():
        for tags in None, [1], [0, 3], [99]:
            allowed = faiss.IDSelectorBatch(np.flatnonzero(np.isin(tag_of, tags or tag_of)))
            parameters = faiss.SearchParameters(sel=allowed)
            expected, neighbours = theirs.search(theirs_of(queries), K, params=parameters)
            scores, ids = ours.search(queries, K, tags)
            np.testing.assert_array_equal(ids < 0, neighbours < 0)
            np.testing.assert_allclose(scores[ids >= 0], expected[ids >= 0], atol=1e-5)
            # Only scores that agree to their last bits may change places.
            gaps = np.abs(np.diff(np.where(ids < 0, 0, expected), prepend=9, append=9))
            clear = np.minimum(gaps[:, :-1], gaps[:, 1:]) > 1e-5
            np.testing.assert_array_equal(ids[clear], neighbours[clear])
            assert tags == [99] or clear.mean() > 0.95

    queries, first, later = np.split(embeddings, [40, 540])
    tag_of = np.arange(1000) % 5
    ours = client.create_index("faiss", 384, metric)
    theirs = faiss.IndexIDMap((faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(384))
    for removed, ids, vectors in (
        (np.arange(0), np.arange(500), first),
        (np.arange(0, 500, 3), np.arange(450, 550), later),
    ):
        ours.upsert(ids, vectors, tag_of[ids], remove=removed)
        theirs.remove_ids(np.union1d(removed, ids))
        theirs.add_with_ids(theirs_of(vectors), ids)
        assert len(ours) == theirs.ntotal
        compare()
