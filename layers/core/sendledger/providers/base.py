"""What every provider adapter offers, in words that name no provider."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum
from typing import ClassVar

from msgspec import Struct

from sendledger.findings import Finding
from sendledger.message import Message


class Outcome(StrEnum):
    """What an answer means. The table `sendledger.outcomes` holds the transition for each."""

    ACCEPTED = "accepted"
    REFUSED = "refused"
    NOT_TAKEN = "not_taken"
    THROTTLED = "throttled"
    HELD = "held"
    ACCOUNT_TROUBLE = "account_trouble"
    UNRECOGNISED = "unrecognised"
    UNANSWERED = "unanswered"


class Answer(Struct, frozen=True):
    outcome: Outcome
    message_id: str | None = None  # the provider's id, when accepted
    reason: str | None = None  # our own word for it, such as `inactive_recipient`
    code: str | None = None  # the provider's status and error number, never its text
    retry_after: float | None = None


class DnsFacts(Struct, frozen=True):
    """The records that a provider needs on the sender's domain."""

    spf_include: str  # belongs in the SPF record of the return path
    return_path: str | None = None  # the host that takes bounces; None if it is one of the provider's own
    return_path_cname: str | None = None  # what that host is an alias of, or else
    return_path_mx: str | None = None  # its mail exchanger, where known
    dkim_names: tuple[str, ...] = ()  # each `selector._domainkey.domain`; empty if the provider does not say


class Provider(ABC):
    """One account at one provider. Safe to share between threads."""

    name: ClassVar[str]
    channel: ClassVar[str] = "email"
    discard_address: ClassVar[str]
    messages_per_call: ClassVar[int] = 1
    default_concurrency: ClassVar[int]
    # How long after an unanswered attempt the provider can still tell what became of it.
    settle_window: ClassVar[timedelta]

    stream: str = ""

    @property
    def account(self) -> str:
        """Names the place that mail went through, and so the only place to ask about it."""
        return f"{self.name}/{self.stream}" if self.stream else self.name

    @abstractmethod
    def check(self, message: Message) -> None:
        """Raise Unsendable if the provider is sure to refuse this message, such as one over its size cap."""

    @abstractmethod
    def send(self, messages: Sequence[Message]) -> list[Answer]:
        """Make one request, never repeated, and answer for each message in order.

        Returns within the request timeout and does not raise. When a request of several messages is rejected
        whole and the culprit is unknown, each is NOT_TAKEN, so that the batch is split.
        """

    def rate_limit(self) -> float | None:
        """Messages a second that the provider allows this account, if it says. Cheap to call often."""
        return None

    def diagnose(self, sender_address: str) -> list[Finding]:
        """What the provider says of the account's fitness to send from this address. Sends nothing, never raises."""
        return []

    def dns_facts(self, sender_address: str) -> DnsFacts | None:
        """None for a channel that is not email. Raises Unavailable if the provider must be asked and cannot be."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Drop open connections."""


class SearchProvider(Provider):
    """Settled by looking the receipt up."""

    @abstractmethod
    def search(self, receipt: str, stream: str) -> list[str]:
        """The ids of the messages labelled with this receipt. Raises Unavailable if the search fails."""


class EventProvider(Provider):
    """Settled by the events it emits for each message that it accepted."""

    @abstractmethod
    def has_stuck_events(self) -> bool:
        """Whether events are waiting in a queue, unread. Raises Unavailable if that cannot be told."""


class ReplayProvider(Provider):
    """Settled by sending the same request again under the same idempotency key."""
