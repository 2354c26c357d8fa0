"""A webhook on loopback that keeps what apprise posts to it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.open.wait(60)
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture
def webhook(monkeypatch):
    """Already set as where notifications go. Set `status` to make it refuse, and clear `open` to make it hang."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.received, server.status, server.open = [], 200, threading.Event()
    server.open.set()
    server.url = f"json://127.0.0.1:{server.server_port}/secret-token"
    monkeypatch.setenv("PULSE_NOTIFY", server.url)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.open.set()
    server.shutdown()
    server.server_close()
