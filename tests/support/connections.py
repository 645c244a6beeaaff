"""Plain sockets to a test's own server, for what HTTP libraries hide."""

import json
import socket

from support.server import TIMEOUT


def encode_post(path, **body):
    data = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def connect(server, data=b""):
    connection = socket.create_connection(server.address, TIMEOUT)
    connection.sendall(data)
    return connection


def read_until(connection, marker=None):
    """What arrives until `marker` has, or with none until the server closes."""
    received = b""
    while marker is None or marker not in received:
        piece = connection.recv(65536)
        if not piece:
            assert marker is None, f"the server closed after {received[-300:]}"
            break
        received += piece
    return received
