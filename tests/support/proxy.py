"""A TCP proxy in front of the API server, which can be down, hanging or slow."""

import socket
import threading
import time
from contextlib import contextmanager, suppress


class Proxy:
    def __init__(self, upstream_port):
        self.mode = "up"
        self.resets = 0
        self._clients = set()
        self._stale = set()
        self._upstream = ("127.0.0.1", upstream_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def reset_on_next_use(self):
        """Resets each open connection when it is next used, as happens after Lambda's freeze."""
        self._stale = set(self._clients)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self._clients.add(client)
                server = socket.create_connection(self._upstream)
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while (data := source.recv(65536)) and self.mode != "down":
                if source in self._stale:
                    self.resets += 1
                    break
                time.sleep(0.05 if self.mode == "slow" else 0)
                if self.mode != "hanging":
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def behind_proxy(cluster):
    proxy = Proxy(cluster.rig.control_plane.port)
    cluster.eks["endpoint"] = proxy.url
    try:
        yield proxy
    finally:
        proxy.close()
