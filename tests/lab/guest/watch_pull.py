#!/usr/bin/python3
"""Pull an image over the engine's socket, and print the HTTP status and the timed events as one JSON object.

Stdin holds {"socket", "image", "auth", "limit"}; after `limit` seconds the pull is given up.
"""

import base64
import json
import signal
import socket
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlencode


def give_up(*_):
    raise TimeoutError


def watch(request):
    connection = HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(request["socket"])
    name, _, tag = request["image"].rpartition(":")
    auth = base64.urlsafe_b64encode(json.dumps(request["auth"]).encode())
    status, lines, started = None, [], time.monotonic()

    def note(**entry):
        lines.append({"t": round(time.monotonic() - started, 3), **entry})

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(request["limit"])
    try:
        query = urlencode({"fromImage": name, "tag": tag})
        connection.request("POST", f"/images/create?{query}", headers={"X-Registry-Auth": auth})
        reply = connection.getresponse()
        status = reply.status
        for line in reply:
            note(event=json.loads(line))
        note(end="eof")
    except TimeoutError:
        note(end="gave up")
    signal.alarm(0)
    return {"status": status, "lines": lines}


if __name__ == "__main__":
    json.dump(watch(json.load(sys.stdin)), sys.stdout)
