"""Control of the fault proxy (guest/fault_proxy.py) before the registry."""

import json
from contextlib import closing
from http.client import HTTPConnection

from .registry import OPEN_PORT

CONTROL_PORT = 5999


class Proxy:
    """Faults hold for one node (a Node or its name) on one port. They add up, and reach transfers under way.

    All but `refuse` touch only layer downloads. `after_bytes` counts within each response, so a layer that is no
    larger gets through.
    """

    def __init__(self, address, nodes):
        self._address = address
        self._nodes = nodes

    def freeze(self, node, after_bytes=65536, port=OPEN_PORT):
        """Send so many bytes of a layer, then hold the connection open and silent."""
        self._add(node, port, freeze_after=after_bytes)

    def throttle(self, node, bytes_per_second, port=OPEN_PORT):
        """Limit the node's layer downloads, all together, to this rate."""
        self._add(node, port, rate=bytes_per_second)

    def cut(self, node, after_bytes, times=None, resume=True, port=OPEN_PORT):
        """Close a layer's connection after so many bytes, `times` times or for ever. Without resume, ignore Range."""
        self._add(node, port, cut_after=after_bytes, cuts_left=times, resume=resume)

    def refuse(self, node, port=OPEN_PORT):
        """Answer every request with 503."""
        self._add(node, port, refuse=True)

    def clear(self):
        """Lift every fault, which lets frozen transfers go on, and zero the request counts."""
        self._call("clear")

    def open_transfers(self, node, port=None):
        """How many layer downloads the node has open, on one port or on all.

        Docker's classic store keeps the connection of a cancelled pull until more bytes arrive on it.
        """
        return self._call("open_transfers", client=self._client(node), port=port)

    def blob_requests(self, node, port=None):
        """How many layer downloads the node has asked for since the last `clear`, on one port or on all."""
        return self._call("blob_requests", client=self._client(node), port=port)

    def _add(self, node, port, **settings):
        self._call("add", client=self._client(node), port=port, settings=settings)

    def _client(self, node):
        return self._nodes[getattr(node, "name", node)].address

    def _call(self, action, **arguments):
        with closing(HTTPConnection(self._address, CONTROL_PORT, timeout=10)) as connection:
            connection.request("POST", f"/{action}", json.dumps(arguments).encode())
            return json.load(connection.getresponse())
