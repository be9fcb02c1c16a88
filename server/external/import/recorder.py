"""An HTTP server that accepts and keeps whatever it is sent. It plays the bridge and the push gateway."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from relay import LOOPBACK


@contextmanager
def recording(port: int) -> Iterator[list[Any]]:
    """Gives the list to which each request's body is added."""
    bodies: list[Any] = []

    class Handler(BaseHTTPRequestHandler):
        def keep(self) -> None:
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            answer = b'{"rejected": []}'
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_PUT = do_POST = keep

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield bodies
        finally:
            server.shutdown()


def bridged(transactions: list[Any]) -> list[str]:
    """The IDs of the events in a bridge's transactions."""
    return [event["event_id"] for transaction in transactions for event in transaction["events"]]


def pushed(requests: list[Any]) -> list[str]:
    """The IDs of the events in a gateway's notifications."""
    return [request["notification"]["event_id"] for request in requests if request["notification"].get("event_id")]
