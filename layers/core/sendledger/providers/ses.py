"""Amazon SES (API v2): sent one at a time, settled by the events that carry the receipt id as a tag."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from threading import Lock
from typing import Annotated, TypeVar
from urllib.parse import quote, urljoin

import msgspec
from msgspec import Meta, Struct

from sendledger import settings
from sendledger.errors import Unavailable
from sendledger.findings import Finding
from sendledger.message import Message
from sendledger.providers import answers, compose, diagnosis, feedback
from sendledger.providers.aws import Aws, NoCredentials
from sendledger.providers.base import Answer, DnsFacts, EventProvider, Outcome
from sendledger.providers.transport import CallFailed, Response, Transport, decode

# By the error's type, on a 4xx. _row also reads the two texts that change what an error means.
TABLE: dict[str, answers.Row] = {
    "TooManyRequestsException": (Outcome.THROTTLED, "rate_limited"),
    "ThrottlingException": (Outcome.THROTTLED, "rate_limited"),
    "Throttling": (Outcome.THROTTLED, "rate_limited"),
    "MessageRejected": (Outcome.REFUSED, "message_rejected"),
    "BadRequestException": (Outcome.REFUSED, "invalid_message"),
    "AccountSuspendedException": (Outcome.ACCOUNT_TROUBLE, "account_disabled"),
    "SendingPausedException": (Outcome.ACCOUNT_TROUBLE, "account_disabled"),
    "MailFromDomainNotVerifiedException": (Outcome.ACCOUNT_TROUBLE, "sender_unverified"),
    "LimitExceededException": (Outcome.ACCOUNT_TROUBLE, "quota"),
    "NotFoundException": (Outcome.ACCOUNT_TROUBLE, "bad_stream"),
    "AccessDeniedException": (Outcome.ACCOUNT_TROUBLE, "access_denied"),
}
_BY_STATUS = {
    401: (Outcome.ACCOUNT_TROUBLE, "bad_token"),
    403: (Outcome.ACCOUNT_TROUBLE, "bad_token"),
    404: (Outcome.ACCOUNT_TROUBLE, "wrong_endpoint"),
}
_EVENTS = {
    "Delivery": feedback.DELIVERED,
    "DeliveryDelay": feedback.DELAYED,
    "Reject": feedback.REJECTED,
    "Rendering Failure": feedback.REJECTED,
}
_NEEDED_EVENTS = {"SEND", "DELIVERY", "BOUNCE", "COMPLAINT"}
_NO_TRACKING = {"Tracking": {"OpenTrackingEnabled": "DISABLED", "ClickTrackingEnabled": "DISABLED"}}
# An event in flight counts: it may be one that keeps failing.
_QUEUE_COUNTS = [f"ApproximateNumberOfMessages{state}" for state in ("", "NotVisible", "Delayed")]

T = TypeVar("T")


class Settings(Struct):
    ses_configuration_set: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{1,64}$")]
    ses_event_queues: str = ""


class _Result(Struct):
    MessageId: str | None = None
    message: str | None = None
    Message: str | None = None


class _Quota(Struct):
    Max24HourSend: float = -1  # no limit
    MaxSendRate: float = 0
    SentLast24Hours: float = 0


class _Account(Struct):
    SendQuota: _Quota
    SendingEnabled: bool = False
    ProductionAccessEnabled: bool = False


class _Sending(Struct):
    SendingEnabled: bool = True


class _ConfigurationSet(Struct):
    SendingOptions: _Sending | None = None


class _Destination(Struct):
    Enabled: bool = False
    MatchingEventTypes: list[str] = []
    EventBridgeDestination: dict[str, object] | None = None


class _Destinations(Struct):
    EventDestinations: list[_Destination] | None = None


class _Dkim(Struct):
    SigningEnabled: bool = False
    Status: str | None = None
    Tokens: list[str] | None = None


class _MailFrom(Struct):
    MailFromDomain: str | None = None


class _Identity(Struct):
    VerifiedForSendingStatus: bool = False
    DkimAttributes: _Dkim = msgspec.field(default_factory=_Dkim)
    MailFromAttributes: _MailFrom = msgspec.field(default_factory=_MailFrom)


class _Queue(Struct):
    Attributes: dict[str, str]


class Ses(EventProvider):
    name = "ses"
    discard_address = "success@simulator.amazonses.com"
    default_concurrency = 64
    settle_window = timedelta(days=3)

    def __init__(self, given: Settings, aws: Aws, timeout: float, concurrency: int | None) -> None:
        self.stream = given.ses_configuration_set
        self._aws = aws
        self._url = aws.endpoint("sesv2")
        self._transport = Transport(self._url, timeout, concurrency or self.default_concurrency)
        self._queues = {
            queue: aws.endpoint("sqs", urljoin(settings.secure_url("SES_EVENT_QUEUES", queue), "/"))
            for queue in settings.split(given.ses_event_queues)
        }
        self._rate: float | None = None
        self._rate_stale_at = 0.0
        self._rate_lock = Lock()

    def check(self, message: Message) -> None:
        compose.check_size(message, 40 * compose.MEGABYTE)

    def send(self, messages: Sequence[Message]) -> list[Answer]:
        return answers.answering_one(messages, self._send)

    def _send(self, message: Message) -> Answer:
        try:
            response = self._call("POST", "/outbound-emails", msgspec.json.encode(self._email(message)))
        except NoCredentials as missing:
            return Answer(Outcome.ACCOUNT_TROUBLE, reason=missing.reason)
        result = decode(response.body, _Result) or _Result()
        if response.ok:
            return answers.accepted(result.MessageId)
        error = response.headers.get("x-amzn-ErrorType", "").partition(":")[0].rpartition("#")[2]
        row = _row(error, result.message or result.Message or "", message) or _BY_STATUS.get(response.status)
        return answers.failed(response, error, row if 400 <= response.status < 500 else None)

    def _email(self, message: Message) -> dict[str, object]:
        headers = compose.headers(message)
        del headers["Message-ID"]  # SES refuses ours, and makes one from its own id
        if message.thread and message.thread.provider == self.name:
            host = "email" if self._aws.region == "us-east-1" else self._aws.region
            first = f"<{message.thread.provider_message_id}@{host}.amazonses.com>"
            headers["In-Reply-To"] = headers["References"] = first
        body = {"Text": _utf8(message.text)} | ({"Html": _utf8(message.html)} if message.html else {})
        content: dict[str, object] = {"Subject": _utf8(message.subject), "Body": body}
        if headers:
            content["Headers"] = compose.pairs(headers)
        if message.attachments:
            content["Attachments"] = [
                {
                    "FileName": file.filename,
                    "ContentType": file.content_type,
                    "RawContent": file.content,
                    "ContentDisposition": "ATTACHMENT",
                    "ContentTransferEncoding": "BASE64",
                }
                for file in message.attachments
            ]
        email: dict[str, object] = {
            "FromEmailAddress": compose.mailbox(message.sender, ascii_only=True),
            "Destination": {"ToAddresses": [compose.mailbox(message.to, ascii_only=True)]},
            "Content": {"Simple": content},
            "ConfigurationSetName": self.stream,
            "EmailTags": compose.pairs(compose.labels(message, 256)),
            "ConfigurationOverrides": _NO_TRACKING,
        }
        if message.reply_to:
            email["ReplyToAddresses"] = [compose.mailbox(message.reply_to, ascii_only=True)]
        return email

    def _call(self, method: str, path: str, body: bytes | None = None) -> Response:
        path, deadline = "/v2/email" + path, time.monotonic() + self._transport.timeout
        headers = self._aws.sign("ses", method, self._url + path, {"Content-Type": "application/json"}, body, deadline)
        return self._transport.call(method, path, headers, body, deadline)

    def _get(self, path: str, shape: type[T]) -> T:
        return self._call("GET", path).read(shape)

    def rate_limit(self) -> float | None:
        with self._rate_lock:
            if time.monotonic() >= self._rate_stale_at:
                with suppress(CallFailed):
                    rate = self._get("/account", _Account).SendQuota.MaxSendRate
                    self._rate = rate if rate > 0 else None
                # SES answers one such call a second, so of senders that start together some must ask again.
                self._rate_stale_at = time.monotonic() + (300 if self._rate else 15)
            return self._rate

    def has_stuck_events(self) -> bool:
        try:
            return any(self._holds_events(queue, endpoint) for queue, endpoint in self._queues.items())
        except CallFailed as failure:
            raise Unavailable("event_queue_unreadable", failure.reason) from None

    def _holds_events(self, queue: str, endpoint: str) -> bool:
        body = msgspec.json.encode({"QueueUrl": queue, "AttributeNames": _QUEUE_COUNTS})
        headers = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": "AmazonSQS.GetQueueAttributes"}
        deadline = time.monotonic() + self._transport.timeout
        headers = self._aws.sign("sqs", "POST", endpoint + "/", headers, body, deadline)
        with closing(Transport(endpoint, self._transport.timeout, 1)) as sqs:
            counts = sqs.call("POST", "/", headers, body, deadline).read(_Queue).Attributes
        return any(counts.get(name) != "0" for name in _QUEUE_COUNTS)

    def close(self) -> None:
        self._transport.close()

    def diagnose(self, sender_address: str) -> list[Finding]:
        set_fix = "Create SENDLEDGER_SES_CONFIGURATION_SET in this region, and allow ses:GetConfigurationSet*."
        queue_fix = "Check SENDLEDGER_SES_EVENT_QUEUES, and allow sqs:GetQueueAttributes."
        return [
            *diagnosis.run("account", self._check_account(), "Use AWS credentials that allow ses:GetAccount."),
            *diagnosis.run("configuration_set", self._check_configuration_set(), set_fix),
            *diagnosis.run("identity", self._check_identity(sender_address), "Allow ses:GetEmailIdentity."),
            *diagnosis.run("event_queues", self._check_queues(), queue_fix),
        ]

    def _check_account(self) -> Iterator[Finding]:
        account = self._ask("/account", _Account)
        if account.SendingEnabled:
            yield Finding("account", "ok", "SES accepts the credentials, and sending is enabled.")
        else:
            yield Finding("account", "broken", "Sending is paused.", "See the account dashboard in the SES console.")
        if account.ProductionAccessEnabled:
            yield Finding("sandbox", "ok", "The account has production access.")
        else:
            found = "The account is in the sandbox: only verified recipients get mail."
            yield Finding("sandbox", "risk", found, "Request production access for this region.")
        sent, allowed = account.SendQuota.SentLast24Hours, account.SendQuota.Max24HourSend
        if 0 <= allowed * 0.8 <= sent:
            found = f"{sent:,.0f} of the {allowed:,.0f} messages allowed in 24 hours are used."
            yield Finding("quota", "broken" if sent >= allowed else "risk", found, "Request a higher sending quota.")

    def _check_configuration_set(self) -> Iterator[Finding]:
        path = f"/configuration-sets/{self.stream}"
        if (self._ask(path, _ConfigurationSet).SendingOptions or _Sending()).SendingEnabled:
            yield Finding("configuration_set", "ok", f"{self.stream} exists and can send.")
        else:
            yield Finding("configuration_set", "broken", f"Sending is off for {self.stream}.", "Enable it in SES.")
        destinations = self._ask(f"{path}/event-destinations", _Destinations).EventDestinations or []
        live = [one for one in destinations if one.Enabled and one.EventBridgeDestination]
        if missing := _NEEDED_EVENTS.difference(*(one.MatchingEventTypes for one in live)):
            found = f"These events do not reach EventBridge: {', '.join(sorted(missing))}."
            yield Finding("events", "broken", found, f"Give {self.stream} an enabled EventBridge destination for them.")
        else:
            yield Finding("events", "ok", "Sends, deliveries, bounces and complaints reach EventBridge.")

    def _check_identity(self, sender_address: str) -> Iterator[Finding]:
        identities = self._identities(sender_address)
        if not any(identity.VerifiedForSendingStatus for identity in identities.values()):
            found = "Neither the sender's address nor its domain is verified in this region."
            yield Finding("identity", "broken", found, "Verify the domain in SES.")
            return
        yield Finding("identity", "ok", "The sender is verified.")
        keys = [identity.DkimAttributes for identity in identities.values()]
        if any(key.SigningEnabled and key.Status == "SUCCESS" for key in keys):
            yield Finding("signing", "ok", "SES signs with the domain's DKIM key.")
        else:
            yield Finding("signing", "risk", "SES does not sign for this domain.", "Set up Easy DKIM for it.")

    def _check_queues(self) -> Iterator[Finding]:
        if not self._queues:
            found = "No event queue is listed, so an event stuck in one would not hold back a resend."
            fix = "List the queue and its dead-letter queue in SENDLEDGER_SES_EVENT_QUEUES."
            yield Finding("event_queues", "risk", found, fix)
        elif any(self._holds_events(queue, endpoint) for queue, endpoint in self._queues.items()):
            found = "Events are waiting in a queue. While they do, no unanswered send is sent again."
            fix = "If this lasts, mend the feedback function and redrive the dead-letter queue."
            yield Finding("event_queues", "risk", found, fix)
        else:
            yield Finding("event_queues", "ok", "No event is waiting.")

    def dns_facts(self, sender_address: str) -> DnsFacts:
        try:
            identities = self._identities(sender_address)
        except CallFailed as failure:
            raise Unavailable("account_unreadable", failure.reason) from None
        keys = {name: one.DkimAttributes.Tokens or () for name, one in identities.items()}
        paths = (one.MailFromAttributes.MailFromDomain for one in identities.values())
        return DnsFacts(
            spf_include="amazonses.com",
            return_path=next(filter(None, paths), None),
            return_path_mx=f"feedback-smtp.{self._aws.region}.amazonses.com",
            dkim_names=tuple(f"{key}._domainkey.{name}" for name in keys if "@" not in name for key in keys[name]),
        )

    def _identities(self, sender_address: str) -> dict[str, _Identity]:
        """The address's identity and the nearest domain's, of those that exist."""
        found = {}
        for name in (sender_address, *compose.domains(sender_address)):
            try:
                found[name] = self._ask(f"/identities/{quote(name, safe='')}", _Identity)
            except CallFailed as failure:
                if failure.status != 404:
                    raise
            if name in found and name != sender_address:
                break
        return found

    def _ask(self, path: str, shape: type[T]) -> T:
        """`_get`, keeping to the one call a second that SES allows for anything but sending."""
        return diagnosis.patiently(lambda: self._get(path, shape))


def _utf8(text: str) -> dict[str, str]:
    return {"Data": text, "Charset": "UTF-8"}


def _row(error: str, text: str, message: Message) -> answers.Row | None:
    row = TABLE.get(error)
    if row and row[0] is Outcome.THROTTLED and "daily message quota" in text.lower():
        return Outcome.ACCOUNT_TROUBLE, "quota"
    if error == "MessageRejected" and "not verified" in text:
        # The text lists the identities that failed. The recipient's name, which anyone may have typed, is not one.
        text = text.replace(compose.mailbox(message.to, ascii_only=True), message.to.address)
        listed = {word.rstrip(".") for word in re.split(r"[\s,<>]+", text.lower())}
        if message.to.address.lower() in listed and message.sender.address.lower() not in listed:
            return Outcome.HELD, "sandbox_recipient"
        return Outcome.ACCOUNT_TROUBLE, "sender_unverified"
    return row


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
    return _meaning(event).of(Ses.name, label, event.mail.message_id)


def _meaning(event: _Detail) -> feedback.Meaning:
    if "OnAccountSuppressionList" in (event.bounce.get("bounceSubType"), event.complaint.get("complaintSubType")):
        return feedback.WITHHELD
    if event.event_type == "Bounce":
        return feedback.HARD_BOUNCE if event.bounce.get("bounceType") == "Permanent" else feedback.SOFT_BOUNCE
    if event.event_type == "Complaint":
        return feedback.DELIVERED if event.complaint.get("complaintFeedbackType") == "not-spam" else feedback.COMPLAINT
    return _EVENTS.get(event.event_type, feedback.SENT)  # whatever else it says, it proves acceptance


def build(environ: settings.Environ, timeout: float, concurrency: int | None) -> Ses:
    return Ses(settings.read(Settings, environ), Aws(environ), timeout, concurrency)
