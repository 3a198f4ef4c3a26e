"""The shapes of what support and operators read."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field


class Step(Struct):
    """One entry of a receipt's ledger."""

    at: datetime
    kind: str
    reason: str | None
    code: str | None
    author: str | None
    account: str | None
    redirected: bool


class Story(Struct):
    """A receipt, and all that has happened to it."""

    id: str
    event_id: str
    tenant: str
    key: str | None
    template: str
    request_id: str | None
    recipient: str | None
    kind: str
    intent_id: str | None
    topic: str | None
    state: str
    reason: str | None
    detail: str | None
    delivery: str | None
    provider: str | None
    provider_message_id: str | None
    redirected: bool
    in_doubt: bool
    retry: str | None  # the verdict that a retry would get
    created_at: datetime
    send_at: datetime
    expires_at: datetime
    next_try_at: datetime | None
    finished_at: datetime | None
    steps: list[Step]


class Suppression(Struct):
    reason: str
    created_at: datetime
    lifted_at: datetime | None


class OptOut(Struct):
    tenant: str
    topic: str
    created_at: datetime


class Standing(Struct):
    suppressions: list[Suppression] = field(default_factory=list)
    opt_outs: list[OptOut] = field(default_factory=list)


class Account(Struct):
    name: str
    paused_by_operator: bool
    paused_at: datetime | None
    pause_reason: str | None
    probe_due_at: datetime | None
    throttled_until: datetime | None

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_paused(self) -> bool:
        return self.paused_by_operator or self.paused_at is not None


class Sending(Struct):
    """What could be holding mail back."""

    now: datetime
    environment: str
    paused: bool
    paused_tenants: list[str]
    accounts: list[Account]
    last_sender_pass: datetime | None
    last_reconcile_pass: datetime | None


class Found(Struct):
    receipts: list[Story]
    more: bool
    standing: Standing
    sending: Sending


class Status(Struct):
    due: int
    later: int
    in_flight: int
    counted_up_to: int
    health: dict[str, float]
    sending: Sending


class OutcomeCount(Struct):
    slot: int
    state: str | None  # None while unfinished
    delivery: str | None
    count: int


class Outcomes(Struct):
    start: datetime
    counted_from: datetime | None
    counts: list[OutcomeCount]


class Case(Struct):
    id: str
    receipt_id: str
    recipient: str | None
    tenant: str
    purpose: str
    queue: str
    cause: str
    outcome: str | None
    labels: dict[str, Any]
    opened_at: datetime
    closed_at: datetime | None
    closed_by: str | None
