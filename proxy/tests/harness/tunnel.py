"""A forward proxy for `HTTPS_PROXY`. Whatever host it is asked for, it leads to one local port."""

import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Connect(StreamRequestHandler):
    server: "Tunnel"

    def handle(self) -> None:
        method, target, _ = self.rfile.readline().decode().split()
        while self.rfile.readline().strip():
            pass
        self.server.asked.append(f"{method} {target}")
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            back = threading.Thread(target=pour, args=(upstream, self.connection), daemon=True)
            back.start()
            pour(self.connection, upstream)
            back.join()


def pour(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Tunnel(ThreadingTCPServer):
    """Serves from construction until the end of a `with`."""

    daemon_threads = True

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), Connect)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.upstream_port = upstream_port
        self.asked: list[str] = []
        """Each request's method and target."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
