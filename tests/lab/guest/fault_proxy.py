#!/usr/bin/python3
"""A read-only proxy before the registry that freezes, throttles, cuts or refuses downloads, per client and port."""

import json
import re
import select
import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

UPSTREAM_PORTS = {5000: 5100, 5001: 5100, 5002: 5102}
CONTROL_PORT = 5999
BLOBS = "/var/lib/registry/docker/registry/v2/blobs/sha256"
CHUNK = 65536
TLS_HANDSHAKE = b"\x16"


@dataclass
class Fault:
    refuse: bool = False
    freeze_after: int | None = None
    cut_after: int | None = None
    cuts_left: int | None = None
    resume: bool = True
    rate: float | None = None
    busy_until: float = 0

    def allowance(self, sent):
        """How many bytes may go next, in a response that has had `sent`."""
        limits = [limit - sent for limit in (self.freeze_after, self.cut_after) if limit is not None and limit > sent]
        return min(CHUNK, max(1, int(self.rate / 50)) if self.rate else CHUNK, *limits)

    def frozen(self, sent):
        return self.freeze_after is not None and sent >= self.freeze_after

    def take_cut(self, sent):
        if self.cut_after is None or sent < self.cut_after or self.cuts_left == 0:
            return False
        if self.cuts_left:
            self.cuts_left -= 1
        return True

    def delay(self, size):
        """Book `size` bytes on the throttled link, and return the seconds until they are due."""
        if not self.rate:
            return 0
        now = time.monotonic()
        self.busy_until = max(self.busy_until, now - 0.05) + size / self.rate
        return max(0, self.busy_until - now)


class Links:
    """The faults and counts of every (client address, port). Hold `lock` to use them."""

    def __init__(self):
        self.lock = threading.Lock()
        self.faults = defaultdict(Fault)
        self.open = Counter()
        self.requests = Counter()

    def add(self, client, port, settings):
        vars(self.faults[client, port]).update(settings)

    def clear(self):
        self.faults.clear()
        self.requests.clear()

    def open_transfers(self, client, port):
        return sum(self.open[client, each] for each in ([port] if port else UPSTREAM_PORTS))

    def blob_requests(self, client, port):
        return sum(self.requests[client, each] for each in ([port] if port else UPSTREAM_PORTS))


LINKS = Links()


def is_layer(path):
    """Whether the path names a stored blob other than an image's configuration, which is JSON."""
    if match := re.fullmatch(r"/v2/.+/blobs/sha256:([0-9a-f]{64})", path.partition("?")[0]):
        with suppress(FileNotFoundError), open(f"{BLOBS}/{match[1][:2]}/{match[1]}/data", "rb") as blob:
            return blob.read(1) != b"{"
    return False


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Control(Handler):
    def do_POST(self):
        arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with LINKS.lock:
            result = getattr(LINKS, self.path.lstrip("/"))(**arguments)
        self.answer(200, json.dumps(result).encode())


class Relay(Handler):
    def handle(self):
        self.link = (self.client_address[0], self.server.server_port)
        with suppress(ConnectionError):
            # Engines try TLS first even at an insecure registry, and fall back once they see a plain answer.
            if self.connection.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                self.connection.recv(CHUNK)
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
            else:
                super().handle()

    def do_GET(self):
        with LINKS.lock:
            fault = LINKS.faults[self.link]
        if fault.refuse:
            self.answer(503, b"")
            return
        layer = self.command == "GET" and is_layer(self.path)
        hidden = ("range", "accept-ranges") if layer and not fault.resume else ()
        with closing(HTTPConnection("127.0.0.1", UPSTREAM_PORTS[self.link[1]])) as upstream:
            upstream.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for key, value in self.headers.items():
                if key.lower() not in hidden:
                    upstream.putheader(key, value)
            upstream.endheaders()
            reply = upstream.getresponse()
            if layer and reply.status in (200, 206):
                with self.counted():
                    self.relay_headers(reply, hidden)
                    self.relay_layer(reply)
            else:
                self.relay_headers(reply, hidden)
                self.wfile.write(reply.read())

    do_HEAD = do_GET

    @contextmanager
    def counted(self):
        with LINKS.lock:
            LINKS.requests[self.link] += 1
            LINKS.open[self.link] += 1
        try:
            yield
        finally:
            with LINKS.lock:
                LINKS.open[self.link] -= 1

    def relay_headers(self, reply, hidden):
        self.log_request(reply.status, self.headers.get("Range", "-"))
        self.send_response_only(reply.status)
        for key, value in reply.getheaders():
            if key.lower() not in (*hidden, "transfer-encoding"):
                self.send_header(key, value)
        if reply.chunked:
            self.send_header("Connection", "close")
        self.end_headers()

    def relay_layer(self, reply):
        sent = 0
        while reply.length:
            with LINKS.lock:
                fault = LINKS.faults[self.link]
                cut = fault.take_cut(sent)
                size = 0 if fault.frozen(sent) else min(fault.allowance(sent), reply.length)
                pause = fault.delay(size) if size else 0.05
            if cut or self.hangs_up_within(pause):
                self.close_connection = True
                return
            self.wfile.write(reply.read(size))
            sent += size

    def hangs_up_within(self, seconds):
        # A client sends nothing while it waits for a body, so a readable socket is a closed one.
        return bool(select.select([self.connection], [], [], seconds)[0])


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    for port in UPSTREAM_PORTS:
        threading.Thread(target=Server(("", port), Relay).serve_forever, daemon=True).start()
    Server(("", CONTROL_PORT), Control).serve_forever()
