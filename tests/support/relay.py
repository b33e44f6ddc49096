"""Passes connections on to a server on loopback, unless it is told to be down."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as server:
            other = {self.request: server, server: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.server.is_down:
                for end in select.select(list(other), [], [], 0.1)[0]:
                    if self.server.is_down or not (data := end.recv(2**18)):
                        return
                    other[end].sendall(data)


@contextmanager
def relay(url):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.target, server.is_down, server.daemon_threads = urlsplit(url).port, False, True
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.is_down = True
        server.shutdown()
