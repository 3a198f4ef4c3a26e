"""What the inbox shows: mail as a stand-in accepted it, beside its receipt."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Protocol

from sendledger.console.markup import SANDBOX, pairs, with_links
from sendledger.db.database import Database
from sendledger.db.support import Story
from sendledger.explain.times import moment
from sendledger.message import Attachment


class Mail(Protocol):
    receipt: str
    message_id: str
    at: float
    sender: str
    to: str
    to_name: str
    reply_to: str | None
    subject: str
    text: str
    html: str | None
    attachments: Sequence[Attachment]


Inbox = Callable[[], Sequence[Mail]]


def rows(database: Database, mail: Sequence[Mail]) -> list[dict[str, object]]:
    receipts = database.ask(list[Story], "receipts_by_id", [one.receipt for one in mail if one.receipt])
    stories = {story.id: story for story in receipts}
    return [_row(one, stories.get(one.receipt)) for one in mail]


def opened(database: Database, mail: Mail) -> dict[str, object]:
    (row,) = rows(database, [mail])
    headers = {
        "From": mail.sender,
        "To": _to(mail),
        "Reply to": mail.reply_to,
        "Date": str(row["at"]),
        "Attached": ", ".join(file.filename for file in mail.attachments),
    }
    return row | {
        "facts": pairs({name: value for name, value in headers.items() if value}),
        "text": with_links(mail.text),
        "has_html": bool(mail.html),
        "sandbox": SANDBOX,
    }


def _to(mail: Mail) -> str:
    return f"{mail.to_name} <{mail.to}>" if mail.to_name else mail.to


def _row(mail: Mail, story: Story | None) -> dict[str, object]:
    return {
        "id": mail.message_id,
        "at": moment(datetime.fromtimestamp(mail.at, UTC)),
        "subject": mail.subject,
        "to": (story and story.recipient) or _to(mail),
        "redirected": bool(story and story.redirected),
        "receipt": story and story.id,
        "template": story and story.template,
    }
