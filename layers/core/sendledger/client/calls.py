"""Each SQL function that an app may call: its arguments, its name and what it returns."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar
from uuid import UUID

from msgspec import Meta, Struct

from sendledger.client.results import Cancelled, Erased, Intent, Receipt, Redemption, SupportCase, Topic
from sendledger.message import Purpose

T = TypeVar("T")
JsonObject = Mapping[str, Any]
Count = Annotated[int, Meta(ge=1, lt=2**31)]


class Call(Struct, Generic[T], omit_defaults=True):
    """The fields are the function's arguments. One that is left at its default is not sent."""

    function: ClassVar[str]
    returns_rows: ClassVar[bool] = False


class _Addressed(Call[UUID]):
    key: str
    template: str
    recipients: Sequence[str]
    data: JsonObject | None = None


class Event(_Addressed, kw_only=True):
    """Queue mail, and return the event's id. The same tenant, key and template again queues nothing."""

    function = "enqueue"

    tenant: str = ""
    locale: str | None = None
    request_id: str | None = None
    expires_in: timedelta | None = None
    follows: str | None = None
    send_at: Annotated[datetime, Meta(tz=True)] | None = None
    local_time: Annotated[time, Meta(tz=False)] | None = None
    time_zone: str | None = None
    local_date: date | None = None
    collapse_key: str | None = None
    collapse_interval: timedelta | None = None
    attachments: Sequence[JsonObject] | None = None


class Cancel(Call[Cancelled]):
    """Stop the mail with this key that has not left."""

    function = "cancel"

    key: str
    tenant: str = ""
    template: str | None = None


class ReadReceipts(Call[list[Receipt]]):
    """An event's messages, by id. Without a `limit`, all of them."""

    function = "read_receipts"

    event_id: UUID
    after: UUID | None = None
    limit: Count | None = None


class SetBrand(Call[None]):
    """Set how a tenant's mail looks, for events queued from now on."""

    function = "set_brand"

    tenant: str
    from_name: str | None = None
    reply_to: str | None = None
    variables: JsonObject | None = None


class _ForOne(Call[UUID]):
    key: str
    recipient: str


class _LinkRequest(_ForOne, kw_only=True):
    tenant: str = ""
    data: JsonObject | None = None
    url: str | None = None
    template: str | None = None
    locale: str | None = None
    request_id: str | None = None
    labels: JsonObject | None = None
    expires_in: timedelta | None = None
    member: str | None = None


class RequestEmailVerification(_LinkRequest):
    """Queue a link that verifies an account's address, and return the intent's id."""

    function = "request_email_verification"


class RequestPasswordReset(_LinkRequest):
    """Queue a link that resets a password, and return the intent's id."""

    function = "request_password_reset"


class RequestAddressConfirmation(_LinkRequest):
    """Ask the owner of a typed address whether they want mail, and return the intent's id."""

    function = "request_address_confirmation"


class Redeem(Call[Redemption]):
    """Spend a token. The answer is true for the one call that succeeds. A rollback gives the token back."""

    function = "redeem"

    token: str
    purpose: Purpose
    intent: UUID | None = None
    address: str | None = None


class ReadIntent(Call[Intent | None]):
    """Where a requested link stands, or None if no intent has this id."""

    function = "read_intent"

    id: UUID


class ReadIntentByKey(Call[Intent | None]):
    """The intent that was requested with this key, or None."""

    function = "read_intent_by_key"

    key: str
    purpose: Purpose
    tenant: str = ""


class SetBudget(Call[None]):
    """Set how many links may go to typed addresses in a period."""

    function = "set_budget"

    scope: Literal["address", "member", "tenant"]
    messages: Count
    period: timedelta


class Topics(Call[list[Topic]]):
    """Every topic, and whether this recipient gets it."""

    function = "topics"
    returns_rows = True

    recipient: str
    tenant: str = ""
    locale: str | None = None


class SetTopic(Call[None]):
    """Subscribe a recipient to a topic, or unsubscribe them."""

    function = "set_topic"

    recipient: str
    topic: str
    subscribed: bool
    tenant: str = ""


class ReportMissingEmail(Call[UUID]):
    """Record "my email never came", and return the id of the intent's support case."""

    function = "report_missing_email"

    intent: UUID


class ReadSupportCases(Call[list[SupportCase]], kw_only=True, omit_defaults=False):
    """Open cases, or closed ones, oldest first. For the next page, pass the last id as `after`."""

    function = "read_support_cases"

    queue: str | None = None
    tenant: str | None = None
    closed: bool = False
    after: UUID | None = None
    limit: Count | None = None


class CloseSupportCase(Call[bool]):
    """Close a case. False if no open case has this id."""

    function = "close_support_case"

    id: UUID
    author: str


class SetSupportRules(Call[None]):
    """Replace the rules that choose a new case's queue."""

    function = "set_support_rules"

    rules: Sequence[JsonObject]


class Erase(Call[Erased]):
    """Blank what is held about a recipient and stop their mail, in one tenant or by default in all."""

    function = "erase"

    recipient: str
    tenant: str | None = None
    names: Sequence[str] = ()
    search_other_mail: bool = True
    author: str | None = None


class EraseTenant(Call[Erased]):
    """Blank what is held about everyone in a tenant, and stop its mail."""

    function = "erase_tenant"

    tenant: str
    at_most: Count | None = None
    author: str | None = None


class Export(Call[dict[str, Any]]):
    """All that is held about a recipient, in one tenant or by default in all."""

    function = "export"

    recipient: str
    tenant: str | None = None
    author: str | None = None
