"""What each route does. The OpenAPI document is made from the same table."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from sendledger.client.arguments import as_json
from sendledger.client.results import Cancelled, Intent, Receipt, Redemption, SupportCase
from sendledger.message import Purpose
from sendledger.web.api import shapes
from sendledger.web.api.exchange import Exchange, json_response
from sendledger.web.api.problems import NotFound, Problem
from sendledger.web.http import Response

T = TypeVar("T")
Arguments = dict[str, Any]

_UNUSABLE = {
    "already_done": ("link-used", "This link was used before. Change nothing, and offer a new one."),
    "expired": ("link-expired", "Offer a new link."),
    "superseded": ("link-superseded", "A newer link was requested. Only that one works."),
    "invalid": ("link-invalid", "The token is wrong, cut short or for something else."),
}


class Created(Struct, Generic[T]):
    is_new: bool
    resource: T


class Operation(Struct, frozen=True):
    method: str
    path: str
    name: str
    summary: str
    act: Callable[[Exchange, Arguments], Any]
    answer: type[Struct]
    takes: type[Struct] | None = None  # the body of a POST, or the query of a GET

    @property
    def creates(self) -> bool:
        return self.takes in (shapes.NewEvent, shapes.NewLink)

    def run(self, exchange: Exchange) -> Response:
        read = exchange.query if self.method == "GET" else exchange.body
        result = self.act(exchange, read(self.takes) if self.takes else {})
        if not isinstance(result, Created):
            return json_response(200, result)
        exchange.log_facts["id"] = id = str(result.resource.id)
        return json_response(202 if result.is_new else 200, result.resource, {"location": f"{self.path}/{id}"})


def _create(purpose: Purpose | None, exchange: Exchange, body: Arguments) -> Created[Any]:
    key = exchange.idempotency_key()
    body["key"] = body.get("key") or key
    arguments = as_json({**body, "request_id": exchange.request_id})
    shape: type[Created[Any]] = Created[Intent] if purpose else Created[shapes.Event]
    return exchange.ask(shape, "create_once", purpose, key, exchange.digests(body), arguments, shapes.PAGE)


def _event(exchange: Exchange, _: Arguments) -> shapes.Event:
    return exchange.ask(shapes.Event, "read_event", exchange.id, shapes.PAGE)


def _events(exchange: Exchange, query: Arguments) -> shapes.Events:
    return shapes.Events(exchange.ask(list[shapes.Event], "read_events_by_key", receipts=shapes.PAGE, **query))


def _receipts(exchange: Exchange, query: Arguments) -> shapes.Receipts:
    receipts = exchange.ask(list[Receipt], "read_receipts", exchange.id, query["after"], query["limit"])
    if not receipts:
        _event(exchange, {})
    return shapes.Receipts(receipts)


def _cancel(exchange: Exchange, body: Arguments) -> Cancelled:
    return exchange.ask(Cancelled, "cancel", **body)


def _intent(purpose: Purpose, exchange: Exchange, _: Arguments) -> Intent:
    intent = exchange.ask(Intent, "read_intent", exchange.id)
    if intent.purpose != purpose:
        raise NotFound
    return intent


def _intents(purpose: Purpose, exchange: Exchange, query: Arguments) -> shapes.Intents:
    try:
        return shapes.Intents([exchange.ask(Intent, "read_intent_by_key", purpose=purpose, **query)])
    except NotFound:
        return shapes.Intents([])


def _redeem(purpose: Purpose, exchange: Exchange, body: Arguments) -> Redemption:
    redemption = exchange.ask(Redemption, "redeem", body["token"], purpose, exchange.id, body["address"])
    exchange.log_facts["id"] = redemption.intent_id and str(redemption.intent_id)
    # Confirming twice is harmless. A second reset must not look like a first to a caller that checks only the status.
    if redemption or (redemption.outcome == "already_done" and purpose != "reset_password"):
        return redemption
    raise Problem(*_UNUSABLE[redemption.outcome])


def _report_missing(purpose: Purpose, exchange: Exchange, _: Arguments) -> SupportCase:
    case = exchange.ask(str, "report_missing_email", _intent(purpose, exchange, {}).id)
    return exchange.ask(SupportCase, "read_support_case", case)


def _case(exchange: Exchange, _: Arguments) -> SupportCase:
    return exchange.ask(SupportCase, "read_support_case", exchange.id)


def _cases(exchange: Exchange, query: Arguments) -> shapes.SupportCases:
    filters = [query[name] for name in ("queue", "tenant", "closed", "after", "limit")]
    return shapes.SupportCases(exchange.ask(list[SupportCase], "read_support_cases", *filters))


def _close_case(exchange: Exchange, body: Arguments) -> SupportCase:
    exchange.ask(bool, "close_support_case", exchange.id, body["author"])
    return _case(exchange, {})


def _link_operations(purpose: Purpose, noun: str, verb: str) -> list[Operation]:
    path, name = f"/v1/{noun.replace(' ', '-')}s", noun.replace(" ", "_")
    redeem = partial(_redeem, purpose)
    return [
        Operation("POST", path, f"request_{name}", f"Queue the link of one {noun}",
                  partial(_create, purpose), Intent, shapes.NewLink),
        Operation("GET", path, f"find_{name}", f"Find the {noun} with a key",
                  partial(_intents, purpose), shapes.Intents, shapes.ByKey),
        Operation("GET", f"{path}/{{id}}", f"read_{name}", f"Read one {noun} and its delivery state",
                  partial(_intent, purpose), Intent),
        Operation("POST", f"{path}/{{id}}/{verb}", f"{verb}_{name}", f"Spend the token of this {noun}",
                  redeem, Redemption, shapes.Token),
        Operation("POST", f"{path}/{verb}", f"{verb}_{name}_by_token", f"Spend the token of any {noun}",
                  redeem, Redemption, shapes.Token),
        Operation("POST", f"{path}/{{id}}/missing", f"report_missing_{name}", "Report that the email never came",
                  partial(_report_missing, purpose), SupportCase),
    ]  # fmt: skip


OPERATIONS = [
    Operation("POST", "/v1/events", "enqueue", "Queue an event",
              partial(_create, None), shapes.Event, shapes.NewEvent),
    Operation("GET", "/v1/events", "find_events", "Find the events with a key, newest first",
              _events, shapes.Events, shapes.EventsByKey),
    Operation("GET", "/v1/events/{id}", "read_event", "Read one event and its delivery state",
              _event, shapes.Event),
    Operation("GET", "/v1/events/{id}/receipts", "list_receipts", "List an event's receipts",
              _receipts, shapes.Receipts, shapes.Page),
    Operation("POST", "/v1/events/cancel", "cancel", "Stop the mail with a key that has not left",
              _cancel, Cancelled, shapes.EventsByKey),
    *_link_operations("verify_email", "email verification", "confirm"),
    *_link_operations("reset_password", "password reset", "redeem"),
    *_link_operations("confirm_address", "address confirmation", "confirm"),
    Operation("GET", "/v1/support-cases", "list_support_cases", "List open or closed cases, oldest first",
              _cases, shapes.SupportCases, shapes.CasePage),
    Operation("GET", "/v1/support-cases/{id}", "read_support_case", "Read one case",
              _case, SupportCase),
    Operation("POST", "/v1/support-cases/{id}/close", "close_support_case", "Close a case, if it is still open",
              _close_case, SupportCase, shapes.Closing),
]  # fmt: skip
