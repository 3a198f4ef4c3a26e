"""What the API takes, and those of its answers that the Python client has no shape for."""

from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal
from uuid import UUID

from msgspec import Meta, Struct

from sendledger.client.results import Intent, Receipt, SupportCase

PAGE = 100

Key = Annotated[str, Meta(min_length=1, max_length=1000)]
Label = Annotated[str, Meta(max_length=200)]
Interval = Annotated[timedelta, Meta(description="An ISO 8601 duration in days or less.", examples=["PT30M"])]
Limit = Annotated[int, Meta(ge=1, le=1000)]
Anyone = Annotated[str, Meta(pattern="^(member|group|verified|typed|chat):")]
Person = Annotated[str, Meta(pattern="^(member|verified|typed):", examples=["member:7"])]


class _Given(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt field is refused: ignoring `sendAt` would send the mail now."""


class NewEvent(_Given, kw_only=True):
    """The arguments of `sendledger.enqueue`."""

    template: Annotated[str, Meta(examples=["welcome"])]
    recipients: Annotated[list[Anyone], Meta(max_length=10_000, examples=[["verified:ana@example.com"]])]
    data: dict[str, Any] = {}
    key: Annotated[Key | None, Meta(description="The event's key. By default, the Idempotency-Key.")] = None
    tenant: Label = ""
    locale: Label | None = None
    expires_in: Interval | None = None
    follows: str | None = None
    send_at: Annotated[datetime, Meta(tz=True)] | None = None
    local_time: Annotated[str, Meta(pattern="^([01][0-9]|2[0-3])(:[0-5][0-9]){1,2}$")] | None = None
    time_zone: str | None = None
    local_date: date | None = None
    collapse_key: Label | None = None
    collapse_interval: Interval | None = None
    attachments: list[dict[str, Any]] | None = None


class NewLink(_Given, kw_only=True):
    """A request for a link. Its key is the Idempotency-Key."""

    recipient: Person
    url: Annotated[
        str | None,
        Meta(
            description="Your own page, with {token} in it. A password reset needs one.",
            examples=["https://app.example.com/link?token={token}"],
        ),
    ] = None
    member: Annotated[str | None, Meta(description="On whose behalf a typed address is mailed.")] = None
    tenant: Label = ""
    template: str | None = None
    data: dict[str, Any] = {}
    locale: Label | None = None
    labels: Annotated[dict[str, Any], Meta(description="What support rules choose a queue by.")] = {}
    expires_in: Interval | None = None


class Token(_Given):
    token: str
    address: Annotated[str | None, Meta(description="A link that went to any other address is invalid.")] = None


class Closing(_Given):
    author: Annotated[str, Meta(min_length=1, max_length=200)]


class ByKey(_Given, kw_only=True):
    key: Key
    tenant: Label = ""


class EventsByKey(ByKey, kw_only=True):
    template: str | None = None


class Page(_Given, kw_only=True):
    after: Annotated[UUID | None, Meta(description="The last id of the page before.")] = None
    limit: Limit = PAGE


class CasePage(Page, kw_only=True):
    queue: Label | None = None
    tenant: Label | None = None
    closed: bool = False


class Event(Struct):
    """`queued` until every receipt has its final state. It lists the first 100 receipts."""

    id: UUID
    state: Literal["queued", "finished"]
    tenant: str
    key: str | None
    template: str
    request_id: str | None
    created_at: datetime
    send_at: datetime
    expires_at: datetime
    receipt_count: int
    receipts: list[Receipt]


class Events(Struct):
    items: list[Event]


class Receipts(Struct):
    items: list[Receipt]


class Intents(Struct):
    items: list[Intent]


class SupportCases(Struct):
    items: list[SupportCase]
