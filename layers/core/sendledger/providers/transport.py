"""HTTP for calls that must not be repeated: one request, one deadline, and the truth about whether it left.

The usual clients time each read, not the call, so an answer that trickles would outlive the sender's lease.
"""

import io
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPMessage
from threading import Thread
from typing import Any, TypeVar

import msgspec
from urllib3.util import parse_url, wait_for_read

MAX_ANSWER_BYTES = 2 * 1024 * 1024
# A server that closes an idle connection just as we write to it looks like one that accepted and hung up.
MAX_IDLE_SECONDS = 3.0

T = TypeVar("T")


class CallFailed(Exception):
    """No usable answer came. `left` says whether any of the request may have reached the server."""

    def __init__(self, reason: str, *, left: bool, status: int | None = None, body: bytes = b"") -> None:
        super().__init__(reason)
        self.reason = reason
        self.left = left
        self.status = status
        self.body = body


def decode(body: bytes, shape: type[T]) -> T | None:
    """`body` as JSON of this shape, or None if it is anything else."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start work that cannot be given a timeout, so that the caller can stop waiting for it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


class Response(msgspec.Struct):
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def read(self, shape: type[T]) -> T:
        """The body of a successful answer to a question. Raises CallFailed."""
        if self.ok and (found := decode(self.body, shape)) is not None:
            return found
        reason = "unreadable_answer" if self.ok else f"status {self.status}"
        raise CallFailed(reason, left=True, status=self.status, body=self.body)

    def number(self, header: str) -> float | None:
        """A header's value, if it is a plausible positive number."""
        with suppress(ValueError):
            if 0 < (value := float(self.headers.get(header, ""))) < 1e9:
                return value
        return None


class _Wire:
    """A socket, as http.client uses one, on which every read and write counts against the call's limits."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.deadline = 0.0
        self.allowance = 0

    def wind(self) -> None:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self.sock.settimeout(left)

    def sendall(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            self.wind()
            unsent = unsent[self.sock.send(unsent) :]

    def makefile(self, mode: str) -> "io.BufferedReader":
        return io.BufferedReader(_Reader(self))

    def close(self) -> None:
        """Left to the transport: http.client calls this before the body is read."""


class _Reader(io.RawIOBase):
    def __init__(self, wire: _Wire) -> None:
        self._wire = wire

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._wire.wind()
        count = self._wire.sock.recv_into(buffer)
        self._wire.allowance -= count
        if self._wire.allowance < 0:
            raise CallFailed("answer_too_large", left=True)
        return count


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class Transport:
    """Calls to one server, over connections that are kept for a moment. Safe to share between threads."""

    def __init__(self, url: str, timeout: float, connections: int) -> None:
        parts = parse_url(url)
        self._secure = parts.scheme == "https"
        self._address = ((parts.host or "").strip("[]"), parts.port or (443 if self._secure else 80))
        self._base = parts.request_uri if parts.path else ""
        self._headers = {"Host": parts.netloc or "", "User-Agent": "sendledger", "Accept": "application/json"}
        self._connections = connections
        self._idle: deque[tuple[socket.socket, float]] = deque()
        self.timeout = timeout

    def call(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        deadline: float | None = None,
    ) -> Response:
        """Make the request once and follow no redirect. Raises CallFailed, and nothing else."""
        deadline = deadline or time.monotonic() + self.timeout
        wire = _Wire(self._reuse() or self._connect(deadline))
        wire.deadline, wire.allowance = deadline, MAX_ANSWER_BYTES
        connection = HTTPConnection(*self._address)
        connection.sock = wire
        reusable = False
        try:
            # A server may answer, say with a 413, and hang up before it has read the whole request.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._base + path or "/", body, {**self._headers, **headers})
            with connection.getresponse() as answer:
                content = answer.read(MAX_ANSWER_BYTES)
                if answer.length:
                    raise CallFailed("connection_lost", left=True)
                reusable = not answer.will_close and answer.status >= 200
            return Response(answer.status, answer.headers, content)
        except TimeoutError:
            raise CallFailed("timeout", left=True) from None
        except (OSError, HTTPException, ValueError, OverflowError):
            raise CallFailed("connection_lost", left=True) from None
        finally:
            if reusable and len(self._idle) < self._connections:
                self._idle.append((wire.sock, time.monotonic()))
            else:
                wire.sock.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _reuse(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                sock, since = self._idle.pop()
                if time.monotonic() - since < MAX_IDLE_SECONDS and not wait_for_read(sock, timeout=0):
                    return sock
                sock.close()
        return None

    def _connect(self, deadline: float) -> socket.socket:
        opening = in_background(self._open)  # a name look-up takes no timeout
        try:
            return opening.result(deadline - time.monotonic())
        except ssl.SSLCertVerificationError:
            raise CallFailed("bad_certificate", left=False) from None
        except (OSError, ValueError):
            opening.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise CallFailed("unreachable", left=False) from None

    def _open(self) -> socket.socket:
        sock = socket.create_connection(self._address, self.timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _tls().wrap_socket(sock, server_hostname=self._address[0]) if self._secure else sock
