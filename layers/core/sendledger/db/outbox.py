"""The SQL functions behind the sender and reconcile, with the shapes that they take and give."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw, Struct

from sendledger.db.database import Database, Json
from sendledger.db.errors import DatabaseError
from sendledger.message import Thread

T = TypeVar("T")

_RETRY_PAUSES = (0, 0.2, 1, 2)


class Offer(Struct):
    """How many messages a sender could send through an account just now."""

    account: str
    channel: str
    size: int
    rate: float | None


class Brand(Struct):
    from_name: str | None
    reply_to: str | None
    variables: Raw


class Intent(Struct):
    nonce: str
    purpose: str
    url: str | None  # the app's own page, with `{token}` in it
    token_hash: str | None  # once an attempt has committed it


class Extras(Struct, frozen=True):
    via_group: bool = False
    attachments: Raw = Raw()
    resume: str | None = None
    brand: Brand | None = None
    intent: Intent | None = None
    thread: Thread | None = None


class Receipt(Struct, gc=False):
    """The app's JSON stays undecoded here, so that one event's odd data cannot spoil its batch."""

    id: str
    kind: str
    recipient: str | None
    tenant: str
    version_id: int
    data: Raw
    locale: str | None
    request_id: str | None
    extras: Extras

    @property
    def name(self) -> str:
        """`7` of `member:7`."""
        return (self.recipient or "").partition(":")[2]


class Claim(Struct):
    batch: int = 0
    account: str = ""
    receipts: list[Receipt] = []
    rate: float | None = None  # the limit that it was claimed under
    turns: list[str | None] = []
    wait: float | None = None  # with no batch: until there may be one, or None if nothing is due
    throttled: bool = False


class Attempt(Struct, omit_defaults=True, gc=False):
    content_hash: str
    address: str | None = None
    request_hash: str | None = None
    token_hash: str | None = None
    locale: str | None = None


class Setback(Struct, omit_defaults=True):
    """Why a claimed receipt has no attempt."""

    outcome: str
    reason: str
    detail: str | None = None


class Result(Struct, omit_defaults=True, gc=False):
    """Any answer but acceptance."""

    id: str
    outcome: str
    reason: str | None = None
    code: str | None = None
    retry_after: float | None = None


class Doubts(Struct):
    """The unanswered attempts of one batch."""

    batch: int
    stream: str
    receipts: list[str]
    witnesses: dict[str, str]  # receipt id: the provider's id
    witness_was_heard: bool
    looked_at: str


class Outbox:
    def __init__(self, database: Database, environment: str, *, lease: float, backoff: float, gap: float) -> None:
        self._database = database
        self._environment = environment
        self._lease = lease
        self._backoff = backoff
        self._gap = gap

    def heartbeat(self, kind: str, slot: int = 0, lingering_pass: str | None = None, take_over: bool = False) -> bool:
        return self._database.ask(bool, "heartbeat", self._environment, kind, slot, lingering_pass, take_over)

    def tidy(self) -> str:
        return self._database.ask(str, "tidy", self._backoff)

    def wipe_sensitive_fields(self) -> None:
        """Of events that have finished."""
        while self._database.ask(int, "wipe_sensitive_fields"):
            pass

    def claim(self, offers: list[Offer], turns: list[str | None], replay_before: str | None = None) -> Claim:
        return self._database.ask(Claim, "claim", self._environment, Json(offers), self._lease, turns, replay_before)

    def template_source(self, shape: type[T], version_id: int) -> T:
        return self._database.ask(shape, "template_source", version_id)

    def expand_group(self, batch: int, receipt: str, members: list[str], resume: str | None) -> None:
        self._database.call("expand_group", batch, receipt, members, resume)

    def commit_attempts(self, batch: int, prepared: dict[str, Attempt | Setback], redirected: bool) -> set[str]:
        return _insist(
            lambda: self._database.ask(set[str], "commit_attempts", batch, prepared, redirected, self._backoff)
        )

    def book_calls(self, account: str, messages: int, rate: float) -> float:
        return _insist(lambda: self._database.ask(float, "book_calls", account, messages, rate))

    def record(self, batch: int, accepted: dict[str, str | None], others: list[Result], failed_calls: int) -> None:
        _insist(lambda: self._database.call("record", batch, accepted, Json(others), failed_calls, self._backoff))

    def expire_overdue(self) -> int:
        return self._database.ask(int, "expire_overdue")

    def give_up_doubts(self, windows: dict[str, float], longest: float) -> int:
        return self._database.ask(int, "give_up_doubts", windows, longest)

    def take_doubts(self, provider: str, before: str, grace: float, limit: int) -> list[Doubts]:
        return self._database.rows(Doubts, "take_doubts", provider, before, self._gap, grace, limit)

    def want_witness(self, batch: int, grace: float) -> None:
        self._database.call("want_witness", batch, self._gap, grace)

    def settle(self, doubts: Doubts, found: dict[str, list[str]], missed: list[str]) -> int:
        return self._database.ask(
            int, "settle", doubts.batch, found, missed, doubts.looked_at, self._gap, self._backoff
        )

    def apply_retention(self) -> int:
        return self._database.ask(int, "apply_retention")

    def health(self) -> dict[str, Any]:
        return self._database.ask(dict[str, Any], "health")


def _insist(call: Callable[[], T]) -> T:
    """For statements that are safe to repeat, and whose loss would leave a whole batch in doubt."""
    for pause in _RETRY_PAUSES:
        try:
            return call()
        except DatabaseError as error:
            if not error.is_passing:
                raise
        time.sleep(pause)
    return call()
