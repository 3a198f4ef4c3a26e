"""A finished message, as it is handed to a provider."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Purpose = Literal["confirm_address", "verify_email", "reset_password"]


class Mailbox(Struct, frozen=True):
    address: str  # ASCII, with the domain in its IDNA form
    name: str = ""  # one line of any Unicode text; the adapter quotes or encodes it


class Attachment(Struct, frozen=True):
    filename: str
    content_type: str
    content: bytes


class Thread(Struct, frozen=True):
    """The sent message that a follow-up answers."""

    receipt: str
    provider: str
    provider_message_id: str


class Message(Struct, kw_only=True):
    receipt: str
    sender: Mailbox
    to: Mailbox  # for chat, the address is the webhook's name
    subject: str
    text: str
    html: str | None = None
    reply_to: Mailbox | None = None
    request_id: str | None = None
    unsubscribe_url: str | None = None
    thread: Thread | None = None
    attachments: Sequence[Attachment] = ()
