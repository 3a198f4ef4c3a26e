"""The whole product in one process, sending to a stand-in. `sendledger dev` and the `mailbox` fixture run on it."""

import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import msgspec

from sendledger import directory, providers, settings
from sendledger.content import folder
from sendledger.content.addresses import parse_mailbox
from sendledger.db.database import Database
from sendledger.db.migrate import migrate
from sendledger.errors import SendledgerError
from sendledger.message import Mailbox
from sendledger.sending.courier import Courier
from sendledger.testing import standins
from sendledger.web import loopback, site
from sendledger.web.http import Handler, Request, Response, answer

_RECEIPT = "select (select to_json(r) from sendledger.receipts r where id = $1)"
_PROVIDERS = tuple(f"{settings.PREFIX}{name.upper()}_" for name in providers.NAMES)


class Origin(msgspec.Struct):
    """What a message was queued as."""

    tenant: str
    key: str | None
    template: str
    recipient: str | None


class Sandbox:
    """A context manager. Its database is always stamped `development`, so it refuses any other's.

    `environ` may name a real provider: its settings are dropped for the stand-in's.
    """

    def __init__(self, environ: settings.Environ, port: int = 0) -> None:
        self._given = {name: value for name, value in environ.items() if not name.startswith(_PROVIDERS)}
        self._port = port
        self._inbox: list[standins.Record] = []
        self.origins: dict[str, Origin] = {}  # by receipt id
        self.pages: Handler | None = None  # answers what the links, webhooks and API do not

    def __enter__(self) -> Self:
        with ExitStack() as closing:
            self.database = closing.enter_context(Database.from_environ(self._given))
            migrate(self.database, "development")
            self.provider = closing.enter_context(standins.Postmark())
            self.provider.on_accept = self._keep
            self.url = closing.enter_context(loopback.serving(self._route, self._port))
            self.environ = {
                "SENDLEDGER_FROM": "Your app <mail@example.com>",
                "SENDLEDGER_UNSUBSCRIBE_SECRET": secrets.token_hex(32),
                "SENDLEDGER_CREDENTIAL_SECRET": secrets.token_hex(32),
                **{name: value for name, value in self._given.items() if value.strip()},
                **self.provider.environ,
                "SENDLEDGER_ENV": "development",
                "SENDLEDGER_PUBLIC_URL": self.url,
            }
            self._site = site.build(self.environ, self.database)
            self._directory = directory.build(self.environ, self.database)
            self.courier = Courier(self.environ, self.database)
            self._closing = closing.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def push(self, templates: Path, author: str) -> list[str]:
        """The names of the templates that changed. Raises, and stores none, if any is broken."""
        pushed = self.database.rows(dict[str, Any], "push_templates", folder.load(templates), author)
        return [template["name"] for template in pushed if template["changed"]]

    def inbox(self) -> list[standins.Record]:
        """What the stand-in accepted, oldest first, each addressed to the person it was redirected from."""
        return list(self._inbox)

    def hear(self, event: standins.Event) -> None:
        """Hand one of the stand-in's events to the real webhook handler."""
        path = f"/webhooks/{self.environ['SENDLEDGER_PROVIDER']}"
        headers = {name.lower(): value for name, value in event.headers.items()}
        if (status := answer(self._site, Request("POST", path, {}, headers, event.body)).status) != 200:
            raise SendledgerError(f"The webhook handler answered {status} to the stand-in's event.")

    def _route(self, request: Request) -> Response:
        if self.pages and request.segments[0] not in site.ROUTES:
            return self.pages(request)
        return self._site(request)

    def _keep(self, record: standins.Record) -> None:
        with self.database.connection() as connection:
            origin = msgspec.json.decode(connection.value(_RECEIPT, [record.receipt]), type=Origin | None)
        if origin and origin.template != "sendledger.probe":
            to = self._addressee(origin)
            self.origins[record.receipt] = origin
            self._inbox.append(msgspec.structs.replace(record, to=to.address, to_name=to.name))

    def _addressee(self, origin: Origin) -> Mailbox:
        kind, _, name = (origin.recipient or "").partition(":")
        try:
            if kind != "member":
                return parse_mailbox(name)
            member = self._directory.members_to_verify(origin.tenant, [name]).get(name)
            if member and member.address:
                return Mailbox(member.address, member.name)
        except SendledgerError:
            pass  # erased, or the directory failed, in the moment since the sender asked
        return Mailbox(origin.recipient or "(erased)")
