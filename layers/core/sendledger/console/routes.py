"""The console's pages, by path."""

import re

from sendledger.console import chart, markup, receipts
from sendledger.console.inbox import Inbox, opened, rows
from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from sendledger.db.support import Case, Found, Status, Story
from sendledger.explain import sending, timeline
from sendledger.web.http import Handler, Request, Response, plain
from sendledger.web.loopback import is_from_this_machine

_RECEIPTS_PER_PAGE = 25
_MOST_LISTED = 200
_is_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


def build(database: Database, inbox: Inbox | None = None) -> Handler:
    """`database` needs only the support role. `inbox` gives the mail that a stand-in has accepted, oldest first."""
    return _Console(database, inbox).answer


class _Console:
    def __init__(self, database: Database, inbox: Inbox | None) -> None:
        self._database = database
        self._inbox = inbox

    def answer(self, request: Request) -> Response:
        # There is no login, so no other site may reach it by pointing its own name at this machine.
        if not is_from_this_machine(request):
            return plain(403, "The console answers only at its loopback address.")
        if request.method not in ("GET", "HEAD"):
            return plain(405, "The console only reads.", allow="GET, HEAD")
        try:
            return self._route(request) or self._notice(404, "There is no such page.")
        except DatabaseError as error:
            return self._notice(400 if error.sqlstate.startswith(("SL", "22")) else 503, str(error))

    def _route(self, request: Request) -> Response | None:
        query = request.query
        match request.segments:
            case [""]:
                return self._overview(query.get("period", "day"))
            case ["mail"]:
                return self._mail(query.get("before"))
            case ["search"]:
                return self._search(query.get("q", "")) if query.get("q", "").strip() else self._mail(None)
            case ["receipts", receipt] if _is_id(receipt):
                return self._search(receipt)
            case ["cases"]:
                return self._cases(is_open="closed" not in query)
            case ["inbox", *rest] if self._inbox:
                return self._inbox_page(self._inbox, rest)
        return None

    def _page(self, name: str, title: str, status: int = 200, **values: object) -> Response:
        places = {"Overview": "/", "Mail": "/mail", "Cases": "/cases"} | ({"Inbox": "/inbox"} if self._inbox else {})
        tabs = [{"text": text, "href": href, "is_chosen": text == title} for text, href in places.items()]
        return markup.page(name, {"heading": title, "tabs": tabs, **values}, status)

    def _notice(self, status: int, text: str, query: str = "") -> Response:
        return self._page("notice", "Nothing to show", status, notice=text, query=query)

    def _overview(self, period: str) -> Response | None:
        if period not in chart.PERIODS:
            return None
        status = self._database.ask(Status, "status")
        return self._page(
            "overview",
            "Overview",
            environment=status.sending.environment,
            redirects=status.sending.environment != "production",
            warnings=[markup.with_code(trouble) for trouble in sending.troubles(status.sending)],
            figures=markup.pairs(sending.figures(status)),
            chart=chart.chart(self._database, period),
            rows=list(map(receipts.row, self._database.ask(list[Story], "recent_receipts", None, 8))),
        )

    def _mail(self, before: str | None) -> Response | None:
        if before is not None and not _is_id(before):
            return None
        stories = self._database.ask(list[Story], "recent_receipts", before, _RECEIPTS_PER_PAGE + 1)
        shown = stories[:_RECEIPTS_PER_PAGE]
        older = len(stories) > len(shown) and shown[-1].id
        return self._page("mail", "Mail", rows=list(map(receipts.row, shown)), older=older)

    def _search(self, query: str) -> Response:
        found = self._database.ask(Found, "look_up", query, None, _RECEIPTS_PER_PAGE)
        if timeline.is_empty(found):
            return self._notice(404, timeline.NOTHING_FOUND, query)
        return self._page(
            "search",
            "Timeline",
            query=query,
            warnings=[markup.with_code(note) for note in timeline.standing_notes(found.standing)],
            cards=[receipts.card(story, found.sending) for story in found.receipts],
            more=found.more and len(found.receipts),
        )

    def _cases(self, is_open: bool) -> Response:
        cases = self._database.ask(list[Case], "list_cases", is_open, _MOST_LISTED + 1)
        shown = list(map(receipts.case_row, cases[:_MOST_LISTED]))
        return self._page("cases", "Cases", rows=shown, is_open=is_open, more=len(cases) > len(shown) and len(shown))

    def _inbox_page(self, inbox: Inbox, path: list[str]) -> Response | None:
        everything = inbox()
        if not path:
            shown = rows(self._database, everything[-_MOST_LISTED:][::-1])
            return self._page(
                "inbox", "Inbox", rows=shown, refreshes=True, more=len(everything) > len(shown) and len(shown)
            )
        mail = next((one for one in everything if one.message_id == path[0]), None)
        if mail and path[1:] == ["html"] and mail.html:
            return markup.sandboxed(mail.html)
        return self._page("message", "Inbox", mail=opened(self._database, mail)) if mail and not path[1:] else None
