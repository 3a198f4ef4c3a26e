"""One pg8000 connection: verified TLS, no Nagle delay, and one round trip for each statement."""

import selectors
import socket
import ssl
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pg8000.native
from msgspec import Struct

from sendledger.db.errors import CONNECTION_LOST, READ_ONLY, DatabaseError
from sendledger.db.wire import select_value
from sendledger.errors import SettingsError
from sendledger.settings import is_loopback

CONNECT_TIMEOUT = 5
# RDS signs with private roots, which no system store holds.
RDS_CA_FILE = Path(__file__).with_name("rds-ca.pem")
_UNREACHABLE = "08001"
# Our functions rely on each statement seeing what was committed before it. This lasts for one transaction, so it
# holds through a pooler and leaves nothing behind there.
_READ_COMMITTED = "set transaction_isolation = 'read committed'"
_SSL_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")


class Address(Struct, frozen=True):
    """What a database URL says."""

    host: str
    port: int
    user: str
    password: str | None
    database: str | None
    ssl_mode: str
    ca_file: str | None

    def __repr__(self) -> str:
        return f"{self.host}:{self.port}"


def parse(url: str, ca_file: str | None = None) -> Address:
    wrong = SettingsError(
        "SENDLEDGER_DATABASE_URL must look like postgresql://user:password@host:5432/database, "
        "with any special characters percent-encoded."
    )
    try:
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query))
        port = parts.port or int(query.get("port", 5432))
    except ValueError:
        raise wrong from None
    host, user = query.get("host") or unquote(parts.hostname or ""), unquote(parts.username or query.get("user", ""))
    if parts.scheme.partition("+")[0] not in ("postgres", "postgresql") or not host or not user:
        raise wrong
    if not 0 < port < 65_536 or "\0" in unquote(url):
        raise wrong
    ssl_mode = query.get("sslmode", "disable" if host.startswith("/") or is_loopback(host) else "verify-full")
    if ssl_mode not in _SSL_MODES:
        raise SettingsError(f"sslmode in SENDLEDGER_DATABASE_URL must be one of {', '.join(_SSL_MODES)}.")
    password = unquote(parts.password) if parts.password else None
    database = unquote(parts.path[1:]) or None
    return Address(host, port, user, password, database, ssl_mode, query.get("sslrootcert", ca_file))


@cache
def _tls(ssl_mode: str, ca_file: str | None) -> ssl.SSLContext | bool | None:
    if not ssl_mode.startswith("verify"):
        return {"disable": False, "prefer": None, "require": True}[ssl_mode]  # pg8000's words for these
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if not ca_file:
            context.load_verify_locations(RDS_CA_FILE)
    except OSError:
        raise SettingsError(
            "The database's CA file cannot be read. Check SENDLEDGER_DATABASE_CA or sslrootcert."
        ) from None
    context.check_hostname = ssl_mode == "verify-full"
    # Accept what psql accepts. Python 3.13 also insists on extensions that many database certificates lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _open_socket(address: Address) -> socket.socket:
    if address.host.startswith("/"):
        local = socket.socket(socket.AF_UNIX)
        local.connect(f"{address.host}/.s.PGSQL.{address.port}")
        return local
    remote = socket.create_connection((address.host, address.port), CONNECT_TIMEOUT)
    remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return remote


class Connection:
    def __init__(self, address: Address, timeout: float | None) -> None:
        tls = _tls(address.ssl_mode, address.ca_file)
        try:
            self._wire = pg8000.native.Connection(
                address.user,
                password=address.password or "",
                database=address.database,
                host=address.host,
                sock=_open_socket(address),
                ssl_context=tls,
                application_name="sendledger",
                startup_params={"client_encoding": "UTF8"},
            )
        except pg8000.native.DatabaseError as error:
            raise DatabaseError.from_fields(error.args[0]) from None
        except ssl.SSLCertVerificationError:
            message = (
                f"The certificate of the database at {address!r} was not trusted. "
                "Use the host name that it was issued for, and set SENDLEDGER_DATABASE_CA (for RDS: make rds-ca)."
            )
            raise DatabaseError("08P02", message) from None
        except (OSError, UnicodeError, KeyError, struct.error, pg8000.native.InterfaceError) as error:
            cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
            if isinstance(error, KeyError | struct.error):
                cause = "what answers there is not Postgres"
            message = f"Cannot reach the database at {address!r} ({cause}). Check SENDLEDGER_DATABASE_URL."
            raise DatabaseError(_UNREACHABLE, message) from None
        self._wire._usock.settimeout(timeout)
        self.is_broken = False
        self._first: str | None = None
        if self.value("select current_setting('default_transaction_isolation')", ()) != "read committed":
            self._first = _READ_COMMITTED

    def value(self, statement: str, parameters: Sequence[str | None]) -> str:
        with self._talking():
            return select_value(self._wire, statement, parameters, self._first)

    def run_script(self, script: str) -> None:
        with self._talking():
            self._wire.run(f"{self._first}; {script}" if self._first else script)

    def was_hung_up_on(self) -> bool:
        """An idle connection has something to read only if the server has said goodbye."""
        with selectors.PollSelector() as selector:
            selector.register(self._wire._usock, selectors.EVENT_READ)
            return bool(selector.select(0))

    def close(self) -> None:
        with suppress(OSError, pg8000.native.InterfaceError):
            self._wire.close()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        self.is_broken = True  # until the exchange is known to have ended
        try:
            yield
        except pg8000.native.DatabaseError as error:
            failure = DatabaseError.from_fields(error.args[0])
            self.is_broken = failure.sqlstate == READ_ONLY  # after a failover, a new connection finds the new primary
            raise failure from None
        except (OSError, pg8000.native.InterfaceError):
            raise DatabaseError(CONNECTION_LOST) from None
        except UnicodeError:
            raise DatabaseError("22021") from None
        self.is_broken = False
