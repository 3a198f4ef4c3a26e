"""Fills the pages. Mustache escapes every value; what is made here as markup is escaped here."""

import re
from functools import cache
from html import escape
from importlib.resources import files

import mstache

from sendledger.web.http import Response, html

_PAGE_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
# No scripts, forms or requests, and an origin of its own. Its links open in a new tab.
SANDBOX = "allow-popups allow-popups-to-escape-sandbox"
_MAIL_POLICY = (
    f"sandbox {SANDBOX}; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)
_URL = re.compile(r"""(https?://[^\s<>"]*[^\s<>"'.,;:!?)\]])""")


@cache
def _source(name: str | bytes) -> str:
    name = name.decode() if isinstance(name, bytes) else name
    return (files(__package__) / "pages" / (name if "." in name else f"{name}.mustache")).read_text(encoding="utf-8")


def page(name: str, values: dict[str, object], status: int = 200) -> Response:
    content = mstache.render(_source(name), values, resolver=_source)
    body = mstache.render(_source("layout"), values | {"content": content, "style": _source("style.css")})
    return html(status, body, _PAGE_POLICY)


def sandboxed(mail: str) -> Response:
    return html(200, mail + '<base target="_blank">', _MAIL_POLICY)


def with_links(text: str) -> str:
    return "".join(
        f'<a href="{part}" target="_blank" rel="noreferrer">{part}</a>' if place % 2 else part
        for place, part in enumerate(map(escape, _URL.split(text)))
    )


def with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def pairs(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]
