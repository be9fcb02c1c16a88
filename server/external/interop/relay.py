"""A TCP relay in front of a server's federation port. Cutting it makes that server unreachable."""

import contextlib
import socket
import threading

LOOPBACK = "127.0.0.1"


class Relay:
    def __init__(self, target_port: int, port: int = 0) -> None:
        self._target = (LOOPBACK, target_port)
        self._listener = socket.create_server((LOOPBACK, port))
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._is_cut = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True
            for connection in self._open:
                _hang_up(connection)

    def heal(self) -> None:
        with self._lock:
            self._is_cut = False

    def close(self) -> None:
        """Cuts it for good, and frees its port."""
        self.cut()
        _hang_up(self._listener)
        self._acceptor.join()
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(caller,), daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with contextlib.suppress(OSError), caller, socket.create_connection(self._target) as callee:
            with self._lock:
                if self._is_cut:
                    return
                self._open.add(caller)
            back = threading.Thread(target=_pump, args=(callee, caller), daemon=True)
            back.start()
            _pump(caller, callee)
            back.join()
            with self._lock:
                self._open.remove(caller)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
