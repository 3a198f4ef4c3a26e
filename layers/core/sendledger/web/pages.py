"""Draws the pages behind links. Each is one document that needs no script, cookie or other file."""

import tomllib
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files

from sendledger.content import locales
from sendledger.content.lines import one_line
from sendledger.web.http import Response, html

_FILES = files("sendledger.web")
_STYLE = (_FILES / "pages.css").read_text(encoding="utf-8")
WORDS: dict[str, dict[str, dict[str, str]]] = tomllib.loads((_FILES / "pages.toml").read_text(encoding="utf-8"))

_POLICY = (
    f"default-src 'none'; style-src 'sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

# SVG paths on a 24 by 24 grid.
_ICONS = {
    "ask": "M4 6h16v12H4zM4 7l8 6 8-6",
    "done": "M5 12.5l4.5 4.5L19 7.5",
    "notice": "M12 3a9 9 0 100 18 9 9 0 000-18zM12 11v5M12 7.9v.1",
}
_QUESTIONS = ("unsubscribe", "confirm_address", "verify_email")


def language(*wanted: str | None) -> str:
    """The first of these locales that the pages are written in, else English."""
    return next((tag for locale in wanted for tag in locales.fallbacks(locale) if tag in WORDS), "en")


def page(status: int, name: str, language: str, app_name: str, topic: str, sends: tuple[str, str] | None) -> Response:
    """`sends` is the name and value that the page's button posts back to the page's own address."""
    words = {part: escape(text) for part, text in WORDS[language][name].items()}
    mood = "notice" if status >= 400 else "ask" if name in _QUESTIONS else "done"
    app = escape(one_line(app_name, 200))
    subject = f'<p class="topic" dir="auto">{escape(topic)}</p>' if topic else ""
    form = (
        f'<form method="post"><input type="hidden" name="{sends[0]}" value="{sends[1]}">'
        f'<button type="submit">{words["button"]}</button></form>'
        if sends
        else ""
    )
    document = f"""<!doctype html>
<html lang="{language}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{" · ".join(filter(None, [words["title"], app]))}</title>
<style>{_STYLE}</style>
</head>
<body>
<header dir="auto">{app}</header>
<main class="{mood}">
<svg viewBox="0 0 24 24" aria-hidden="true"><path d="{_ICONS[mood]}"/></svg>
<h1>{words["title"]}</h1>
{subject}
<p>{words["text"]}</p>
{form}
</main>
</body>
</html>
"""
    response = html(status, document, _POLICY)
    response.headers["x-robots-tag"] = "noindex"
    return response
