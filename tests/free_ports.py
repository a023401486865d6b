"""Ports for servers that are killed and started again."""

import socket
from contextlib import suppress
from random import SystemRandom

# Below those that the kernel lends to connections, which could take one while its server is down.
_UNUSED = SystemRandom().sample(range(10_000, 32_000), 2000)


def free_port():
    """Never the same one twice, since its server may not have started yet."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := _UNUSED.pop())):
            return port
