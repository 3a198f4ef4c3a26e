"""The pages behind the links in mail. Scanners fetch links, so only a POST changes anything."""

import logging
from functools import cached_property
from typing import Literal

import msgspec
from msgspec import Struct, field

from sendledger import settings
from sendledger.content import locales
from sendledger.db.database import Database
from sendledger.sending.config import mailbox_setting
from sendledger.tokens import TOKEN, Secrets, token_hash
from sendledger.web import forms, pages
from sendledger.web.http import Handler, Request, Response

log = logging.getLogger(__name__)

_ONE_CLICK = ("List-Unsubscribe", "One-Click")  # RFC 8058
_UNDO = ("undo", "yes")
_CONFIRM = ("confirm", "yes")
_METHODS = ("GET", "HEAD", "POST")


class _Settings(Struct):
    app_name: str | None = None
    sender: str | None = field(name="from", default=None)


class _Secret(Struct):
    unsubscribe_secret: str


class _Look(Struct):
    app_name: str | None = None
    locale: str | None = None
    topic_labels: dict[str, str] | None = None


class _Subscription(Struct):
    topic: str
    subscribed: bool
    look: _Look

    @property
    def label(self) -> str:
        return locales.pick(self.look.topic_labels or {}, self.look.locale) or self.topic


class _Confirmation(Struct):
    outcome: Literal["success", "already_done", "expired", "superseded"]
    purpose: Literal["confirm_address", "verify_email"]
    look: _Look


def build(environ: settings.Environ, database: Database) -> Handler:
    return _Links(environ, database).handle


class _Links:
    def __init__(self, environ: settings.Environ, database: Database) -> None:
        given = settings.read(_Settings, environ)
        sender = mailbox_setting("FROM", given.sender) if given.sender else None
        self._app_name = given.app_name or (sender.name or sender.address.partition("@")[2] if sender else "")
        self._environ = environ
        self._database = database

    @cached_property
    def _secrets(self) -> Secrets:
        """An app that has no topics needs none."""
        return Secrets("UNSUBSCRIBE_SECRET", settings.read(_Secret, self._environ).unsubscribe_secret)

    def handle(self, request: Request) -> Response:
        if request.method not in _METHODS:
            refusal = self._page(request, 405, "bad_request")
            refusal.headers["allow"] = ", ".join(_METHODS)
            return refusal
        try:
            form = forms.read(request) if request.method == "POST" else None
        except forms.BadForm as error:
            return self._page(request, error.status, "bad_request")
        match request.segments:
            case ["unsubscribe", token]:
                return self._unsubscribe(request, token, form)
            case ["confirm", token] if TOKEN.fullmatch(token):
                return self._confirm(request, token, pressed=form is not None)
        return self._page(request, 404, "invalid")

    def _unsubscribe(self, request: Request, token: str, form: forms.Form | None) -> Response:
        if not (receipt := self._secrets.unsubscribing_receipt(token)):
            return self._page(request, 404, "invalid")
        if form is not None and form.isdisjoint([_ONE_CLICK, _UNDO]):
            return self._page(request, 400, "bad_request")
        wanted = None if form is None else _ONE_CLICK not in form
        found = msgspec.convert(self._database.call("visit_unsubscribe", receipt, wanted), _Subscription | None)
        if found is None:
            return self._page(request, 404, "invalid")
        if wanted is not None:
            log.info("topic chosen", extra={"receipt": receipt, "subscribed": wanted, "request_id": request.request_id})
        if not found.subscribed:
            return self._page(request, 200, "unsubscribed", found.look, found.label, _UNDO)
        return self._page(
            request, 200, "resubscribed" if wanted else "unsubscribe", found.look, found.label, _ONE_CLICK
        )

    def _confirm(self, request: Request, token: str, pressed: bool) -> Response:
        # Only the hash goes to the database, whose log may record parameters.
        visited = self._database.call("visit_confirmation", token_hash(token), pressed)
        found = msgspec.convert(visited, _Confirmation | None)
        if found is None:
            return self._page(request, 404, "invalid")
        if found.outcome in ("expired", "superseded"):
            return self._page(request, 410, found.outcome, found.look)
        if found.outcome == "success" and not pressed:
            return self._page(request, 200, found.purpose, found.look, sends=_CONFIRM)
        return self._page(request, 200, f"{found.purpose}_done", found.look)

    def _page(
        self,
        request: Request,
        status: int,
        name: str,
        look: _Look | None = None,
        topic: str = "",
        sends: tuple[str, str] | None = None,
    ) -> Response:
        look = look or _Look()
        language = pages.language(look.locale, request.headers.get("accept-language"))
        return pages.page(status, name, language, look.app_name or self._app_name, topic, sends)
