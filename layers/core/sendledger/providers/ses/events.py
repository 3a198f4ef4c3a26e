"""The events that SES puts on EventBridge, and the SQS queues in which they wait."""

from urllib.parse import urljoin

import msgspec
from msgspec import Struct

from sendledger import settings
from sendledger.providers import feedback
from sendledger.providers.ses.aws import Aws, Client

_EVENTS = {
    "Delivery": feedback.DELIVERED,
    "DeliveryDelay": feedback.DELAYED,
    "Reject": feedback.REJECTED,
    "Rendering Failure": feedback.REJECTED,
}
# An event in flight counts: it may be one that keeps failing.
_QUEUE_COUNTS = [f"ApproximateNumberOfMessages{state}" for state in ("", "NotVisible", "Delayed")]


class _Queue(Struct):
    Attributes: dict[str, str]


class Queues:
    def __init__(self, aws: Aws, listed: str) -> None:
        self.clients = {
            url: Client(aws, "sqs", default_url=urljoin(settings.secure_url("SES_EVENT_QUEUES", url), "/"))
            for url in settings.split(listed)
        }

    def hold_events(self) -> bool:
        """Raises CallFailed."""
        for url, sqs in self.clients.items():
            counts = sqs.call("get_queue_attributes", _Queue, QueueUrl=url, AttributeNames=_QUEUE_COUNTS).Attributes
            if any(counts.get(name) != "0" for name in _QUEUE_COUNTS):
                return True
        return False

    def close(self) -> None:
        for sqs in self.clients.values():
            sqs.close()


class _Mail(Struct, rename="camel"):
    message_id: str | None = None
    tags: dict[str, list[object]] | None = None


class _Detail(Struct, rename="camel"):
    event_type: str = ""
    mail: _Mail | None = None
    bounce: dict[str, object] = {}
    complaint: dict[str, object] = {}


class _Envelope(Struct):
    source: str
    detail: msgspec.Raw


def parse_queued_event(body: bytes) -> list[feedback.Feedback]:
    envelope = feedback.read(body, _Envelope)
    if envelope.source != "aws.ses" or not (event := feedback.read(bytes(envelope.detail), _Detail)).mail:
        return []
    label = next(iter((event.mail.tags or {}).get("receipt", ())), None)
    return _meaning(event).of("ses", label, event.mail.message_id)


def _meaning(event: _Detail) -> feedback.Meaning:
    subtype = event.bounce.get("bounceSubType") or event.complaint.get("complaintSubType")
    if subtype in ("OnAccountSuppressionList", "OnTenantSuppressionList"):
        return feedback.WITHHELD
    if subtype == "EmailValidationSuppressed":  # SES's guess about the address: no server has refused it
        return feedback.REJECTED
    if event.event_type == "Bounce":
        return feedback.HARD_BOUNCE if event.bounce.get("bounceType") == "Permanent" else feedback.SOFT_BOUNCE
    if event.event_type == "Complaint":
        return feedback.DELIVERED if event.complaint.get("complaintFeedbackType") == "not-spam" else feedback.COMPLAINT
    return _EVENTS.get(event.event_type, feedback.SENT)  # whatever else it says, it proves acceptance
