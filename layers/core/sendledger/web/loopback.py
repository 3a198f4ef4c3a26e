"""Serves a handler on this machine, for `serve`, the console and tests."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from sendledger.errors import SendledgerError
from sendledger.settings import is_loopback
from sendledger.web.http import Handler, Request, Response, answer

LARGEST_BODY = 6_000_000  # as on Lambda


def is_from_this_machine(request: Request) -> bool:
    """False for a request that came through a proxy, or from another site's page in a browser here."""
    headers = request.headers
    host = headers.get("host", "")
    return (
        is_loopback(host.rpartition(":")[0] or host)
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and not {"forwarded", "x-forwarded-for", "x-real-ip", "via"} & headers.keys()
    )


@contextmanager
def serving(handler: Handler, port: int = 0) -> Iterator[str]:
    """Serves from background threads until the block ends. Gives the base URL."""

    class Exchange(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        timeout = 30

        def respond(self) -> None:
            length = self.headers.get("content-length", "0")
            if "transfer-encoding" in self.headers or not (length.isdecimal() and len(length) < 19):
                self.close_connection, response = True, Response(411)
            elif int(length) > LARGEST_BODY:
                self.close_connection, response = True, Response(413)
            else:
                path, _, query = self.path.partition("?")
                headers = {name.lower(): value for name, value in self.headers.items()}
                parameters = dict(parse_qsl(query, keep_blank_values=True))
                body = self.rfile.read(int(length))
                response = answer(handler, Request(self.command, path, parameters, headers, body, str(uuid.uuid4())))
            content = response.body.encode()
            self.send_response(response.status)
            for name, value in {**response.headers, "content-length": str(len(content))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_TRACE = do_QUERY = respond

        def log_message(self, format: str, *args: object) -> None:
            """Paths hold tokens."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request: object, client_address: object) -> None:
            """Only a client that hung up gets here."""

    try:
        server = Server(("127.0.0.1", port), Exchange)
    except OSError as error:
        raise SendledgerError(f"Cannot listen on port {port} ({error.strerror}). Choose another with --port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
