"""What a provider says of a message after accepting it, in words that name no provider."""

import hmac
import re
from collections.abc import Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from sendledger.errors import SendledgerError
from sendledger.providers.answers import is_id
from sendledger.providers.transport import decode

Kind = Literal["sent", "delayed", "delivered", "soft_bounced", "bounced", "complained", "rejected"]
MAX_EVENT_BYTES = 1024 * 1024

T = TypeVar("T")
_is_receipt = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


class Feedback(Struct, frozen=True):
    """Any feedback at all proves that the provider accepted the message."""

    provider: str
    receipt: str | None  # None if the mail is not ours
    message_id: str | None  # the provider's
    kind: Kind
    suppresses: bool = False
    reason: str | None = None  # our own word, such as `hard_bounce`


class BadEvent(SendledgerError):
    """A webhook or queued event that is refused. `status` is the 4xx to answer with."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class Meaning(Struct, frozen=True):
    kind: Kind
    reason: str | None = None
    suppresses: bool = False

    def of(self, provider: str, label: object, message_id: str | None) -> list[Feedback]:
        """This, said of one message. Other systems on the same account may put anything in a `receipt` label."""
        receipt = label if isinstance(label, str) and _is_receipt(label) else None
        message_id = message_id if message_id and is_id(message_id) else None
        return [Feedback(provider, receipt, message_id, self.kind, self.suppresses, self.reason)]


SENT = Meaning("sent")
DELAYED = Meaning("delayed")
DELIVERED = Meaning("delivered")
SOFT_BOUNCE = Meaning("soft_bounced", "soft_bounce")
HARD_BOUNCE = Meaning("bounced", "hard_bounce", suppresses=True)
COMPLAINT = Meaning("complained", "complaint", suppresses=True)
REJECTED = Meaning("rejected", "provider_rejected")
# The provider knows of an earlier bounce or complaint. We suppress too, or a failover would mail the address.
WITHHELD = Meaning("rejected", "provider_suppressed", suppresses=True)


def check_size(body: bytes) -> None:
    if len(body) > MAX_EVENT_BYTES:
        raise BadEvent(413, f"An event may have {MAX_EVENT_BYTES:,} bytes.")


def authenticate(setting: str, expected: Sequence[str], offered: Sequence[str]) -> None:
    """Refuse unless something offered is expected. Nothing is expected when no secret is set."""
    if not expected:
        raise BadEvent(403, f"Webhooks are refused until SENDLEDGER_{setting} is set.")
    pairs = ((one.encode(), other.encode(errors="replace")) for one in expected for other in offered)
    if not any(hmac.compare_digest(*pair) for pair in pairs):
        raise BadEvent(401, "The event is not authenticated.")


def read(body: bytes, shape: type[T]) -> T:
    if (event := decode(body, shape)) is None:
        raise BadEvent(400, "The body is not one of this provider's events.")
    return event
