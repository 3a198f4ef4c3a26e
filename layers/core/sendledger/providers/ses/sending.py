"""Sends one message a call, and classifies the answer."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct

from sendledger.errors import Unavailable
from sendledger.findings import Finding
from sendledger.message import Message
from sendledger.providers import answers, compose
from sendledger.providers.base import Answer, DnsFacts, EventProvider, Outcome
from sendledger.providers.ses.account import Account
from sendledger.providers.ses.aws import Aws, Client, NotSetUp
from sendledger.providers.ses.events import Queues
from sendledger.providers.transport import CallFailed, Response, decode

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
_NO_TRACKING = {"Tracking": {"OpenTrackingEnabled": "DISABLED", "ClickTrackingEnabled": "DISABLED"}}
_LONGEST_TYPE = 78  # SES refuses an attachment with a longer content type, but takes one with none


class Settings(Struct):
    ses_configuration_set: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{1,64}$")]
    ses_event_queues: str = ""


class _Sent(Struct):
    MessageId: str | None = None


class _Error(Struct):
    message: str | None = None
    Message: str | None = None


class Ses(EventProvider):
    name = "ses"
    discard_address = "success@simulator.amazonses.com"
    default_concurrency = 64
    settle_window = timedelta(days=3)

    def __init__(self, given: Settings, aws: Aws, concurrency: int | None) -> None:
        self.stream = given.ses_configuration_set
        self._region = aws.region
        self._ses = Client(aws, "sesv2", concurrency or self.default_concurrency)
        self._queues = Queues(aws, given.ses_event_queues)
        self._account = Account(self._ses, self._queues, aws.region, self.stream)

    def check(self, message: Message) -> None:
        compose.check_size(message, 40 * compose.MEGABYTE)

    def send(self, messages: Sequence[Message]) -> list[Answer]:
        return answers.answering_one(messages, self._send)

    def _send(self, message: Message) -> Answer:
        try:
            return answers.accepted(self._ses.call("send_email", _Sent, **self._email(message)).MessageId)
        except NotSetUp as failure:
            return Answer(Outcome.ACCOUNT_TROUBLE, reason=failure.reason)
        except CallFailed as failure:
            if failure.response is None:
                raise
            return _classify(failure.response, message)

    def _email(self, message: Message) -> dict[str, object]:
        headers = compose.headers(message)
        del headers["Message-ID"]  # SES refuses ours, and makes one from its own id
        if message.thread and message.thread.provider == self.name:
            host = "email" if self._region == "us-east-1" else self._region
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
                    **({"ContentType": file.content_type} if len(file.content_type) <= _LONGEST_TYPE else {}),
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

    def has_stuck_events(self) -> bool:
        try:
            return self._queues.hold_events()
        except CallFailed as failure:
            raise Unavailable("event_queue_unreadable", failure.reason) from None

    def rate_limit(self) -> float | None:
        return self._account.rate_limit()

    def diagnose(self, sender_address: str) -> list[Finding]:
        return self._account.diagnose(sender_address)

    def dns_facts(self, sender_address: str) -> DnsFacts:
        return self._account.dns_facts(sender_address)

    def close(self) -> None:
        self._ses.close()
        self._queues.close()


def _utf8(text: str) -> dict[str, str]:
    return {"Data": text, "Charset": "UTF-8"}


def _classify(response: Response, message: Message) -> Answer:
    said = decode(response.body, _Error) or _Error()
    error = response.headers.get("x-amzn-ErrorType", "").partition(":")[0].rpartition("#")[2]
    row = _row(error, said.message or said.Message or "", message) or _BY_STATUS.get(response.status)
    return answers.failed(response, error, row if 400 <= response.status < 500 else None)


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
