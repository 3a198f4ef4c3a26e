"""A template version, and how it becomes a subject and bodies."""

import re
from html import escape
from typing import Any, Literal

from msgspec import Struct

from sendledger.content import locales
from sendledger.content.addresses import parse_mailbox
from sendledger.content.lines import one_line
from sendledger.content.renderer import Renderer, lookup
from sendledger.errors import Unsendable
from sendledger.message import Purpose

LONGEST_SUBJECT = 900

Priority = Literal["urgent", "normal", "bulk"]
Brand = dict[str, str | int | bool]

KINDS = ("member", "group", "verified", "typed", "chat")

_FOOTER_STYLE = "margin-top:24px;font-size:12px;color:#666"


class Part(Struct, frozen=True):
    """Mustache text with the partials it reaches. Under a layout, the template's own file is the partial `body`."""

    mustache: str
    partials: dict[str, str] = {}


class Wording(Struct, frozen=True, kw_only=True):
    """All that one locale says, with its fallbacks already applied."""

    subject: Part
    text: Part
    html: Part | None = None
    footers: dict[str, Part]  # by kind of recipient, or `default`
    unsubscribe_label: str = locales.UNSUBSCRIBE_LABELS["en"]


class Source(Struct, frozen=True, kw_only=True):
    """One immutable, self-contained version of a template. It is stored as JSON, and SQL reads its settings."""

    locales: dict[str, Wording]  # by lower-case tag, and always `default`
    required: list[str] = []
    topic: str | None = None
    topic_labels: dict[str, str] = {}  # keyed like `locales`; empty without a topic
    priority: Priority = "normal"
    expires_in: int | None = None  # seconds
    collapse_interval: int | None = None  # seconds
    sensitive: list[str] = []
    purpose: Purpose | None = None
    from_name: str | None = None
    reply_to: str | None = None
    brand: Brand = {}


class Rendered(Struct, frozen=True):
    subject: str
    text: str
    html: str | None


def is_built_in(name: str, purpose: Purpose | None) -> bool:
    """Whether the sender supplies this variable, so that an event's data cannot."""
    return (
        name in ("recipient.name", "unsubscribe_url") or name.startswith("brand.") or (name == "link" and bool(purpose))
    )


class Template:
    """A version, parsed once. Safe to share between threads."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.from_name = source.from_name
        self.reply_to = parse_mailbox(source.reply_to) if source.reply_to else None
        required = [*source.required, "link"] if source.purpose else source.required
        self._required = [(name, lookup(name, built_in=is_built_in(name, source.purpose))) for name in required]
        self._locales = {tag: _Compiled(wording, source.purpose) for tag, wording in source.locales.items()}

    def render(
        self,
        data: dict[str, Any],
        *,
        kind: str,
        locale: str | None = None,
        recipient_name: str = "",
        brand: dict[str, Any] | None = None,
        unsubscribe_url: str | None = None,
        link: str | None = None,
    ) -> Rendered:
        built_in = {
            "brand": self.source.brand | brand if brand else self.source.brand,
            "recipient": {"name": recipient_name or None},
            "unsubscribe_url": unsubscribe_url,
            "link": link if self.source.purpose else None,
        }
        scopes = [data, built_in]
        for name, find in self._required:
            if find(scopes) is None:
                raise Unsendable("missing_variable", name)
        for tag in locales.fallbacks(locale):
            if tag in self._locales:
                break
        compiled = self._locales[tag]

        subject = one_line(compiled.subject.render(scopes), LONGEST_SUBJECT)
        if not subject:
            raise Unsendable("empty_subject", "the subject is blank with this event's data")
        footer = compiled.footers[kind].render(scopes).strip() if kind in compiled.footers else ""
        if not footer:
            raise Unsendable("missing_footer", f"the template gives no footer for a {kind} recipient")
        text = f"{compiled.text.render(scopes).rstrip()}\n\n-- \n{footer}\n"
        if unsubscribe_url:
            text += f"{compiled.unsubscribe_label}: {unsubscribe_url}\n"
        html = compiled.with_footer(compiled.html.render(scopes), footer, unsubscribe_url) if compiled.html else None
        return Rendered(subject, text, html)


class _Compiled:
    def __init__(self, wording: Wording, purpose: Purpose | None) -> None:
        def compiled(part: Part, html: bool = False) -> Renderer:
            return Renderer(
                part.mustache, part.partials, html=html, is_built_in=lambda name: is_built_in(name, purpose)
            )

        self.subject = compiled(wording.subject)
        self.text = compiled(wording.text)
        self.html = compiled(wording.html, html=True) if wording.html else None
        self.unsubscribe_label = wording.unsubscribe_label
        self.footers = {
            kind: compiled(footer)
            for kind in KINDS
            if (
                footer := wording.footers.get(kind)
                or (kind == "group" and wording.footers.get("member"))
                or wording.footers.get("default")
            )
        }
        markup = "".join([wording.html.mustache, *wording.html.partials.values()]) if wording.html else ""
        closing = re.search("</body", markup, re.IGNORECASE) or re.search("</html", markup, re.IGNORECASE)
        self._closing_tag = closing[0] if closing else None

    def with_footer(self, html: str, footer: str, unsubscribe_url: str | None) -> str:
        lines = escape(footer).replace("\n", "<br>\n")
        if unsubscribe_url:
            lines += f'<br>\n<a href="{escape(unsubscribe_url)}">{escape(self.unsubscribe_label)}</a>'
        end = html.rfind(self._closing_tag) if self._closing_tag else -1
        if end < 0:
            end = len(html)
        return f'{html[:end]}<p style="{_FOOTER_STYLE}">{lines}</p>\n{html[end:]}'
