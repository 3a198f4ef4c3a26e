"""Turns a claimed receipt into a message: who it goes to, what it says, and its links."""

from collections.abc import Callable
from contextlib import ExitStack
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from sendledger.content.addresses import parse_address, parse_mailbox
from sendledger.content.attachments import AttachmentStore
from sendledger.content.lines import one_line
from sendledger.content.templates import Rendered, Source, Template
from sendledger.db.outbox import Attempt, Receipt
from sendledger.directory import Member
from sendledger.errors import Unsendable
from sendledger.message import Mailbox, Message
from sendledger.providers.base import Provider, ReplayProvider
from sendledger.sending.config import Config, mailbox_setting
from sendledger.sending.links import Links
from sendledger.tokens import token_hash

MASK = "MASKED"

_PROBE_SUBJECT = "sendledger probe"
_PROBE_TEXT = "sendledger sends this to the provider's discard address, to check that mail is being accepted.\n"
_decode_variables = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


class Composer:
    def __init__(
        self, config: Config, links: Links, attachments: AttachmentStore, source: Callable[[int], Source]
    ) -> None:
        self._redirects = config.redirects
        self._redirect_to = mailbox_setting("REDIRECT_TO", config.redirect_to) if config.redirect_to else None
        self._sender = mailbox_setting("FROM", config.sender)
        self._links = links
        self._attachments = attachments
        self._template = lru_cache(256)(lambda version_id: Template(source(version_id)))

    def compose(
        self, receipt: Receipt, member: Member | None, provider: Provider, held: ExitStack
    ) -> tuple[Message, Attempt]:
        """Raises Unsendable or Unavailable. Attachments count against the memory budget until `held` closes."""
        if receipt.kind == "probe":
            to = Mailbox(provider.discard_address)
            message = Message(receipt=receipt.id, sender=self._sender, to=to, subject=_PROBE_SUBJECT, text=_PROBE_TEXT)
            attempt = Attempt(content_hash(Rendered(_PROBE_SUBJECT, _PROBE_TEXT, None)))
        else:
            message, attempt = self._render(receipt, member)
            if self._redirects and receipt.kind != "chat":
                message.to = self._redirect_to or Mailbox(provider.discard_address)
            if receipt.extras.attachments and (listed := _attachment_list(receipt)) is not None:
                message.attachments = held.enter_context(self._attachments.open(self._attachments.describe(listed)))
            provider.check(message)
        if isinstance(provider, ReplayProvider):
            attempt.request_hash = sha256(msgspec.msgpack.encode(message)).hexdigest()[:32]
        return message, attempt

    def _render(self, receipt: Receipt, member: Member | None) -> tuple[Message, Attempt]:
        to = addressee(receipt, member)
        template = self._template(receipt.version_id)
        locale = receipt.locale or (member.locale if member else None)
        intent, brand = receipt.extras.intent, receipt.extras.brand
        is_email = receipt.kind != "chat"

        # A template has a purpose or a topic, never both, so a message has one token at most.
        token = link = unsubscribe_url = None
        if intent:
            token = self._links.credential_token(intent)
            link = intent.url.replace("{token}", token) if intent.url else self._links.url("confirm", token)
        elif template.source.topic and is_email:
            token = self._links.unsubscribe_token(receipt.id)
            unsubscribe_url = self._links.url("unsubscribe", token)
        rendered = render(template, receipt, to.name, locale, unsubscribe_url, link)

        from_name = (brand and brand.from_name) or template.from_name
        message = Message(
            receipt=receipt.id,
            sender=Mailbox(self._sender.address, one_line(from_name, 200)) if from_name else self._sender,
            to=to,
            subject=rendered.subject,
            text=rendered.text,
            html=rendered.html,
            reply_to=parse_mailbox(brand.reply_to) if brand and brand.reply_to else template.reply_to,
            request_id=receipt.request_id,
            unsubscribe_url=unsubscribe_url,
            thread=receipt.extras.thread,
        )
        return message, Attempt(
            content_hash(rendered, token),
            address=to.address if is_email else None,
            token_hash=token_hash(token) if intent and token else None,
            locale=one_line(locale, 200) if locale else None,
        )


def addressee(receipt: Receipt, member: Member | None) -> Mailbox:
    match receipt.kind:
        case "verified" | "typed":
            return parse_mailbox(receipt.name)
        case "chat":
            return Mailbox(receipt.name)
        case "member" if member is None:
            raise Unsendable("no_such_member")
        case "member" if member and member.address:
            return parse_address(member.address, member.name)
        case "member":
            raise Unsendable("no_address")
    raise Unsendable("no_recipient")


def render(
    template: Template, receipt: Receipt, name: str, locale: str | None, unsubscribe_url: str | None, link: str | None
) -> Rendered:
    try:
        data = _decode_variables(receipt.data)
        brand = _decode_variables(receipt.extras.brand.variables) if receipt.extras.brand else None
    except msgspec.MsgspecError:
        raise Unsendable("bad_data", "a number is too long to read") from None
    return template.render(
        data,
        kind="group" if receipt.extras.via_group else receipt.kind,
        locale=locale,
        recipient_name=name,
        brand=brand,
        unsubscribe_url=unsubscribe_url,
        link=link,
    )


def content_hash(rendered: Rendered, token: str | None = None) -> str:
    """With the token masked, so that a rendering can be checked against it without the secret."""
    content = f"{rendered.subject}\0{rendered.text}\0{rendered.html or ''}"
    return sha256((content.replace(token, MASK) if token else content).encode()).hexdigest()[:32]


def _attachment_list(receipt: Receipt) -> object:
    try:
        return msgspec.json.decode(receipt.extras.attachments)
    except msgspec.MsgspecError:
        raise Unsendable("bad_attachment", "attachments must be a list of files") from None
