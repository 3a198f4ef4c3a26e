"""HTTP for calls that must not be repeated: one request, one deadline, and the truth about whether it left.

urllib3 times each read, not the call, so an answer that trickles would outlive the sender's lease. Our connections
therefore give each step only the time that is left.
"""

import http.client
import io
import logging
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from threading import Thread
from typing import Any, TypeVar

import msgspec
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

MAX_ANSWER_BYTES = 2 * 1024 * 1024
# A server that closes an idle connection just as we write to it looks like one that accepted and hung up.
MAX_IDLE_SECONDS = 3.0

T = TypeVar("T")


class CallFailed(Exception):
    """No usable answer came. `left` says whether any of the request may have reached the server."""

    def __init__(self, reason: str, *, left: bool, response: "Response | None" = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.left = left
        self.response = response
        self.status = response.status if response else None
        self.body = response.body if response else b""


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
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def read(self, shape: type[T]) -> T:
        """The body of a successful answer to a question. Raises CallFailed."""
        if self.ok and (found := decode(self.body, shape)) is not None:
            return found
        raise self.failure()

    def failure(self) -> CallFailed:
        return CallFailed("unreadable_answer" if self.ok else f"status {self.status}", left=True, response=self)

    def number(self, header: str) -> float | None:
        """A header's value, if it is a plausible positive number."""
        with suppress(ValueError):
            if 0 < (value := float(self.headers.get(header, ""))) < 1e9:
                return value
        return None


class _Call(msgspec.Struct):
    deadline: float
    left: bool = False
    received: int = 0

    def time_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds


_call: ContextVar[_Call] = ContextVar("call")

# urllib3 logs URLs and pieces of answers, and the URL of a chat webhook is a secret.
for _logger in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger).addFilter(lambda _: _call.get(None) is None)


class _Reader(io.RawIOBase):
    def __init__(self, sock: socket.socket, stream: io.RawIOBase) -> None:
        self._sock, self._stream = sock, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        call = _call.get()
        self._sock.settimeout(call.time_left())
        count = self._stream.readinto(buffer) or 0
        call.received += count
        if call.received > MAX_ANSWER_BYTES:
            raise CallFailed("answer_too_large", left=True)
        return count


class _Answer(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp = io.BufferedReader(_Reader(sock, self.fp.detach()))


class _Connection(HTTPConnection):
    response_class = _Answer
    _used_at = 0.0

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._used_at < MAX_IDLE_SECONDS and super().is_connected

    def connect(self) -> None:
        in_background(super().connect).result(_call.get().time_left())  # a name look-up takes no timeout

    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        call, unsent = _call.get(), memoryview(data)
        while unsent:
            self.sock.settimeout(call.time_left())
            call.left = True
            unsent = unsent[self.sock.send(unsent) :]
        self._used_at = time.monotonic()


class _SecureConnection(_Connection, HTTPSConnection):
    pass


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class Transport:
    """Calls to one server, over connections that are kept for a moment. Safe to share between threads."""

    def __init__(self, url: str, timeout: float, connections: int) -> None:
        self._url = urllib3.util.parse_url(url)
        self._base = self._url.request_uri if self._url.path else ""
        self._options: dict[str, Any] = {"timeout": timeout, "maxsize": connections, "retries": False}
        if self._url.scheme == "https":
            self._options["ssl_context"] = _tls()
        self._pool = self._new_pool()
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
        call = _Call(deadline or time.monotonic() + self.timeout)
        headers = {"User-Agent": "sendledger", "Accept": "application/json", **headers}
        current = _call.set(call)
        try:
            with self._pool.urlopen(
                method, self._base + path or "/", body, headers, redirect=False, preload_content=False
            ) as answer:
                if answer.status < 200:  # the real answer is still to come, and must not reach the next call
                    raise CallFailed("connection_lost", left=True)
                content = b"".join(iter(lambda: answer.read(65_536, decode_content=False), b""))
            return Response(answer.status, answer.headers, content)
        except (urllib3.exceptions.HTTPError, OSError, ValueError, OverflowError) as error:
            raise CallFailed(_reason(call, error), left=call.left) from None
        finally:
            _call.reset(current)

    def close(self) -> None:
        """The old pool closes its connections once the last call on it has ended."""
        self._pool = self._new_pool()

    def _new_pool(self) -> urllib3.HTTPConnectionPool:
        pool = urllib3.connection_from_url(self._url.url, **self._options)
        pool.ConnectionCls = _SecureConnection if self._url.scheme == "https" else _Connection
        return pool


def _reason(call: _Call, error: Exception) -> str:
    if call.left:
        return "timeout" if time.monotonic() >= call.deadline else "connection_lost"
    return "bad_certificate" if isinstance(error.__context__, ssl.SSLCertVerificationError) else "unreachable"
