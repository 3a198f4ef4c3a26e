"""Chat through Slack-compatible incoming webhooks. They cannot be asked what they took, so nothing is sent twice."""

import re
from collections.abc import Sequence
from datetime import timedelta

import msgspec

from sendledger import settings
from sendledger.errors import SettingsError, Unsendable
from sendledger.message import Message
from sendledger.providers import answers
from sendledger.providers.base import Answer, Outcome, Provider
from sendledger.providers.transport import Transport

# By status. Each webhook is its own account, so no answer from one may pause the others.
TABLE: dict[int, answers.Row] = {
    400: (Outcome.REFUSED, "invalid_message"),
    401: (Outcome.HELD, "webhook_revoked"),
    403: (Outcome.HELD, "webhook_revoked"),
    404: (Outcome.HELD, "webhook_revoked"),
    410: (Outcome.HELD, "channel_archived"),
}
MAX_LENGTH = 40_000

# Slack needs only its three escapes. Other servers that take its format read `@here`, `[a](b)`, `~channel` and
# bare URLs from the text itself, so each of those is broken with a word joiner, which shows as nothing.
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_WOULD_BE_LIVE = re.compile(r"[@#~](?=\w)|(?<=[^\W\d]):(?=\S)|:(?=/)|\](?=[(\[:])|(?<=\w)\.(?=[^\W\d]{2})")


class Settings(msgspec.Struct):
    chat_webhooks: str = ""


class Chat(Provider):
    name = "chat"
    channel = "chat"
    discard_address = ""  # a webhook has none
    default_concurrency = 4
    settle_window = timedelta(0)

    def __init__(self, webhooks: dict[str, str], timeout: float) -> None:
        self._webhooks = {name: Transport(url, timeout, self.default_concurrency) for name, url in webhooks.items()}

    def check(self, message: Message) -> None:
        if message.to.address not in self._webhooks:
            raise Unsendable("unknown_chat", "name this webhook in SENDLEDGER_CHAT_WEBHOOKS")
        if (length := len(message.subject) + len(message.text)) > MAX_LENGTH:
            raise Unsendable("too_large", f"the post is {length:,} characters; chat takes {MAX_LENGTH:,}")

    def send(self, messages: Sequence[Message]) -> list[Answer]:
        return answers.answering_one(messages, self._post)

    def _post(self, message: Message) -> Answer:
        if (webhook := self._webhooks.get(message.to.address)) is None:
            return Answer(Outcome.REFUSED, reason="unknown_chat")
        post = {
            "text": _inert("\n\n".join(filter(None, (message.subject, message.text)))),
            "mrkdwn": False,
            "parse": "none",
            "link_names": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        response = webhook.call("POST", "", {"Content-Type": "application/json"}, msgspec.json.encode(post))
        if not response.ok:
            return answers.failed(response, None, TABLE.get(response.status))
        # A webhook gives its post no id. Anything but its plain "ok", such as a login page, is someone else's answer.
        return Answer(Outcome.ACCEPTED) if _says_ok(response.body) else answers.NO_ID

    def close(self) -> None:
        for webhook in self._webhooks.values():
            webhook.close()


def _inert(text: str) -> str:
    return _WOULD_BE_LIVE.sub("\\g<0>\u2060", text).translate(_ESCAPES)


def _says_ok(body: bytes) -> bool:
    return body.strip() in (b"ok", b"") or bool(re.search(rb'"(ok|success)":\s*true', body))


def build(environ: settings.Environ, timeout: float, concurrency: int | None) -> Chat:
    webhooks: dict[str, str] = {}
    for entry in settings.split(settings.read(Settings, environ).chat_webhooks):
        name, equals, url = (part.strip() for part in entry.partition("="))
        if not name or not equals or "/" in name or name in webhooks:
            raise SettingsError("SENDLEDGER_CHAT_WEBHOOKS must read ops=https://…,dev=https://…, with each name once.")
        settings.secure_url("CHAT_WEBHOOKS", url)
        webhooks[name] = url
    return Chat(webhooks, timeout)
