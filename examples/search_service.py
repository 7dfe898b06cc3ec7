"""A search service whose web workers share two models and an index, at $REMUL_ADDRESS.

    python examples/search_service.py                                    # asks itself, and ends
    python examples/search_service.py --passages FILE.txt --port 8000    # serves until Ctrl-C
    curl -d '{"query": "a question"}' localhost:8000

Needs remul[models]. A query takes three calls: embed, search and rerank. The server merges those
that the workers make at the same time.
"""

import argparse
import contextlib
import hashlib
import http.client
import json
import multiprocessing
import multiprocessing.connection
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import remul
import remul.models

MAX_BODY_BYTES = 1 << 20
ENCODER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
# The index finds so many passages, and the reranker picks the best of them.
CANDIDATES, ANSWERS = 20, 3
PASSAGES = [
    "The night train to Vienna leaves at ten.",
    "Yeast needs warmth and time, so leave the dough near the oven.",
    "A matrix product takes rows of one matrix and columns of the other.",
    "Owls hunt by ear, even under snow.",
]
QUESTIONS = ["How do I get my bread to rise?", "When can I travel to Austria?"]


def build_index(client: remul.Client, passages: list[str]) -> str:
    """Returns the name of their index, in which a passage's id is its place in the list."""
    encoder = remul.models.load(client, ENCODER)
    name = "search/" + hashlib.sha256("\n".join(passages).encode()).hexdigest()[:16]
    dim = len(encoder.encode(passages[0]))
    index = client.create_index(name, dim, "cosine", np.float16, exist_ok=True)
    # It goes on from where an earlier run has got to.
    for first in range(len(index), len(passages), 1000):
        batch = passages[first : first + 1000]
        index.upsert(range(first, first + len(batch)), encoder.encode(batch))
    return name


def work(listener: socket.socket, name: str, passages: list[str], ready: Connection) -> None:
    """One web worker. Whichever comes first stores a model, and the others find it there."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends it.
    try:
        client = remul.connect()
        encoder, reranker = (remul.models.load(client, model) for model in (ENCODER, RERANKER))
        index = client.index(name)
    except remul.Error as error:
        ready.send(str(error))
        return

    def search(query: str, timeout: float) -> list[dict[str, Any]]:
        vector = encoder.encode(query, timeout=timeout)
        _, ids = index.search(vector, CANDIDATES, timeout=timeout)
        found = [passages[each] for each in ids if each >= 0]
        scores = reranker.score([(query, passage) for passage in found], timeout=timeout)
        best = np.argsort(-scores)[:ANSWERS]
        return [{"passage": found[each], "score": float(scores[each])} for each in best]

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                if not 0 < size <= MAX_BODY_BYTES:
                    raise ValueError(f"send 1 to {MAX_BODY_BYTES} bytes")
                request = json.loads(self.rfile.read(size))
                if not isinstance(request, dict) or not isinstance(request.get("query"), str):
                    raise ValueError('send {"query": "a question"}')
                self.answer(HTTPStatus.OK, search(request["query"], self.timeout))
            except (TypeError, ValueError) as error:
                self.answer(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            except remul.Error as error:
                self.answer(HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)})

        def answer(self, status: HTTPStatus, content: object) -> None:
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    ready.send("")
    while True:
        connection, address = listener.accept()
        with connection, contextlib.suppress(OSError):
            Handler(connection, address, None)  # type: ignore[arg-type]


def demonstrate(port: int) -> bool:
    def ask(query: str) -> list[dict[str, Any]]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/", json.dumps({"query": query}))
            answer = json.load(connection.getresponse())
        if not isinstance(answer, list):
            sys.exit(f"search_service: {answer['error']}")
        return answer

    with ThreadPoolExecutor(len(QUESTIONS)) as pool:
        together = list(pool.map(ask, QUESTIONS))
    right = True
    for question, answers in zip(QUESTIONS, together, strict=True):
        print(question)
        for each, alone in zip(answers, ask(question), strict=True):
            print(f"{each['score']:7.2f}  {each['passage']}")
            right &= abs(each["score"] - alone["score"]) < 0.05
    print(f"Asked one by one, the answers {'match' if right else 'DIFFER from'} the batch")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description="A search service on 127.0.0.1.")
    parser.add_argument("--passages", type=Path, help="a UTF-8 file with one on each line")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--port", type=int, help="serve there until Ctrl-C")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be 1 or more")
    try:
        lines = (
            arguments.passages.read_text("utf-8-sig").splitlines()
            if arguments.passages
            else PASSAGES
        )
        if not (passages := [line.strip() for line in lines if line.strip()]):
            parser.error(f"{arguments.passages} has no passage")
        with remul.connect() as client:
            name = build_index(client, passages)
    except (OSError, UnicodeError, remul.Error) as error:
        sys.exit(f"search_service: {error}")

    context = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", arguments.port or 0)) as listener:
        workers, pipes = [], []
        for _ in range(arguments.workers):
            pipe, ready = context.Pipe(duplex=False)
            worker = context.Process(
                target=work, args=(listener, name, passages, ready), daemon=True
            )
            with ready:
                worker.start()
            workers.append(worker)
            pipes.append(pipe)
        for pipe in pipes:
            if failure := pipe.recv():
                sys.exit(f"search_service: {failure}")
        port = listener.getsockname()[1]
        print(f"{len(workers)} workers on http://127.0.0.1:{port}", flush=True)
        if arguments.port is None:
            return 0 if demonstrate(port) else 1
        multiprocessing.connection.wait([worker.sentinel for worker in workers])
    sys.exit("search_service: a worker has ended")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
