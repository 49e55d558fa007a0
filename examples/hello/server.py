"""The example workload: a web page that names the GPUs it was given."""

from __future__ import annotations

import os
import signal
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        gpus = os.environ.get("NVIDIA_VISIBLE_DEVICES", "void").replace("void", "none")
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"Hello from gpufleet.core. GPUs: {gpus}\n".encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    ThreadingTCPServer(("", 8080), Handler).serve_forever()
