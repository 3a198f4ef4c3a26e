"""The parts of an email that every provider wants written the same way."""

import re
from base64 import b64encode

from sendledger.errors import Unsendable
from sendledger.message import Mailbox, Message

MEGABYTE = 1024 * 1024
MAX_MAILBOX_LENGTH = 255

_NOT_IN_LABEL = re.compile(r"[^A-Za-z0-9_-]")


def mailbox(box: Mailbox, *, ascii_only: bool = False) -> str:
    """`box` as a header holds it. A name too long for that is left out, so that it cannot sink the message."""
    name = box.name
    if not name:
        return box.address
    if not name.isprintable():
        name = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", name).split())
    # Mail clients decode anything that looks like an encoded word, even between quotes.
    if "=?" in name or (ascii_only and not name.isascii()):
        written = f"=?utf-8?b?{b64encode(name.encode()).decode()}?= <{box.address}>"
    else:
        escaped = name.replace("\\", "\\\\").replace('"', '\\"')
        written = f'"{escaped}" <{box.address}>'
    return written if utf16_length(written) <= MAX_MAILBOX_LENGTH else box.address


def utf16_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def labels(message: Message, max_length: int) -> dict[str, str]:
    """The receipt id, and as much of the request id as a label can hold."""
    if not message.request_id:
        return {"receipt": message.receipt}
    return {"receipt": message.receipt, "request_id": _NOT_IN_LABEL.sub("_", message.request_id[:max_length])}


def headers(message: Message) -> dict[str, str]:
    """Our own Message-ID, which is how a follow-up can name the first message, and the optional headers."""
    domain = message.sender.address.rpartition("@")[2]
    found = {"Message-ID": f"<{message.receipt}@{domain}>"}
    if message.unsubscribe_url:
        found["List-Unsubscribe"] = f"<{message.unsubscribe_url}>"
        found["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    if message.thread:
        found["In-Reply-To"] = found["References"] = f"<{message.thread.receipt}@{domain}>"
    return found


def pairs(named: dict[str, str]) -> list[dict[str, str]]:
    return [{"Name": name, "Value": value} for name, value in named.items()]


def domains(address: str) -> list[str]:
    """An address's domain, then each parent of it that someone could own."""
    parts = address.rpartition("@")[2].lower().split(".")
    return [".".join(parts[start:]) for start in range(max(1, len(parts) - 1))]


def check_size(message: Message, cap: int, body_cap: int | None = None) -> None:
    """Refuse a message over `cap` bytes once its attachments are in base64, or with a body over `body_cap`."""
    text, html = message.text, message.html or ""
    if not message.attachments and (len(text) + len(html)) * 4 <= (body_cap or cap):
        return
    bodies = [len(body.encode(errors="replace")) for body in (text, html)]
    if body_cap and max(bodies) > body_cap:
        raise Unsendable("too_large", f"a body is {max(bodies):,} bytes; the provider takes {body_cap:,}")
    size = sum(bodies) + sum((len(attachment.content) + 2) // 3 * 4 for attachment in message.attachments)
    if size > cap:
        raise Unsendable("too_large", f"the message is {size:,} bytes after base64; the provider takes {cap:,}")
