"""An embedding service whose web workers share one copy of a model, at $REMUL_ADDRESS.

    python examples/embedding_service.py               # asks itself a question, and ends
    python examples/embedding_service.py --port 8000   # serves until Ctrl-C
    curl -d '["a text", "another"]' localhost:8000

Needs remul[models]. The server merges the calls that the workers make at the same time.
"""

import argparse
import contextlib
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

import numpy as np

import remul
import remul.models

MAX_BODY_BYTES = 1 << 20
QUESTION = "How do I get my bread to rise?"
PASSAGES = [
    "The night train to Vienna leaves at ten.",
    "Yeast needs warmth and time, so leave the dough near the oven.",
    "A matrix product takes rows of one matrix and columns of the other.",
    "Owls hunt by ear, even under snow.",
]


def work(listener: socket.socket, model: str, ready: Connection) -> None:
    """One web worker. Whichever comes first stores the model, and the others find it there."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends it.
    try:
        encoder = remul.models.load(remul.connect(), model)
    except remul.Error as error:
        ready.send(str(error))
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                if not 0 < size <= MAX_BODY_BYTES:
                    raise ValueError(f"send 1 to {MAX_BODY_BYTES} bytes")
                texts = json.loads(self.rfile.read(size))
                if not isinstance(texts, list):
                    raise ValueError("send a JSON list of texts")
                self.answer(HTTPStatus.OK, encoder.encode(texts, timeout=self.timeout).tolist())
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
    def embed(texts: list[str]) -> list[list[float]]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/", json.dumps(texts))
            answer = json.load(connection.getresponse())
        if not isinstance(answer, list):
            sys.exit(f"embedding_service: {answer['error']}")
        return answer

    texts = [QUESTION, *PASSAGES]
    vectors = np.array(embed(texts))
    print(QUESTION)
    for score, passage in sorted(zip(vectors[1:] @ vectors[0], PASSAGES, strict=True))[::-1]:
        print(f"{score:6.2f}  {passage}")
    with ThreadPoolExecutor(len(texts)) as pool:
        singly = np.concatenate(list(pool.map(embed, ([text] for text in texts))))
    right = np.allclose(singly, vectors, atol=1e-4)
    print(f"Sent singly and at once, the texts {'match' if right else 'DIFFER from'} the batch")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description="An embedding service on 127.0.0.1.")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--port", type=int, help="serve there until Ctrl-C")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be 1 or more")

    context = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", arguments.port or 0)) as listener:
        workers, pipes = [], []
        for _ in range(arguments.workers):
            pipe, ready = context.Pipe(duplex=False)
            worker = context.Process(
                target=work, args=(listener, arguments.model, ready), daemon=True
            )
            with ready:
                worker.start()
            workers.append(worker)
            pipes.append(pipe)
        for pipe in pipes:
            if error := pipe.recv():
                sys.exit(f"embedding_service: {error}")
        port = listener.getsockname()[1]
        print(f"{len(workers)} workers on http://127.0.0.1:{port}", flush=True)
        if arguments.port is None:
            return 0 if demonstrate(port) else 1
        multiprocessing.connection.wait([worker.sentinel for worker in workers])
    sys.exit("embedding_service: a worker has ended")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
