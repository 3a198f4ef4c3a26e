"""What template.toml and defaults.toml may say."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, get_args

from sendledger.content.addresses import LONGEST_NAME, parse_mailbox
from sendledger.content.files import Files, Snippet, suggestion
from sendledger.content.lines import one_line
from sendledger.content.templates import KINDS, Priority
from sendledger.errors import Unsendable
from sendledger.message import Purpose

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,2})?)\s*([a-z]+)"
_LONGEST_DURATION = 366 * 86_400


class _Wrong(Exception):
    """Finishes the sentence that begins with the key's name."""


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise _Wrong("must be some text in quotes")
    return value.strip()


def _label(value: object) -> str:
    return one_line(_text(value), LONGEST_NAME)


def _names(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(n, str) and re.fullmatch(r"[^\s\0{},]+", n) for n in value):
        raise _Wrong('must be a list of variable names, such as ["total", "due_date"]')
    return sorted(set(value))


def _fields(value: object) -> list[str]:
    names = _names(value)
    if any("." in name for name in names):
        raise _Wrong("takes top-level fields of the data: name the field that holds the dotted one")
    return names


def _choice(choices: tuple[str, ...]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not isinstance(value, str) or (choice := value.strip().lower()) not in choices:
            raise _Wrong(f"must be one of {', '.join(choices)}")
        return choice

    return read


def _duration(value: object) -> int:
    text = value.strip().lower() if isinstance(value, str) else ""
    amounts = re.findall(_AMOUNT, text) if re.fullmatch(rf"(?:{_AMOUNT}\s*)+", text) else []
    if not amounts or any(unit not in _UNITS for _, unit in amounts):
        raise _Wrong('must be a duration such as "30 minutes", "1 hour 30 minutes" or "3 days"')
    seconds = round(sum(float(amount) * _UNITS[unit] for amount, unit in amounts))
    if not 0 < seconds <= _LONGEST_DURATION:
        raise _Wrong("must be between 1 second and 366 days")
    return seconds


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise _Wrong("must be true or false, without quotes")
    return value


def _reply_to(value: object) -> str:
    try:
        parse_mailbox(_text(value))
    except Unsendable as error:
        raise _Wrong(f"must be one address, but {error.detail}") from None
    return _text(value)


def _brand(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _Wrong("must be a table: a line [brand], then a line for each variable")
    for name, item in value.items():
        if name in _READERS and name != "footer":
            raise _Wrong(f"holds {name!r}, which is a setting: move that line above [brand]")
        is_plain = isinstance(item, str) or (isinstance(item, int) and item.bit_length() < 64)
        if not is_plain or "\0" in f"{name}{item}":
            raise _Wrong(f"variable {name!r} must be text in quotes, a whole number, true or false")
    return value


def _footer(value: object) -> dict[str, str]:
    footers = value if isinstance(value, dict) and value else {"default": value}
    for kind in footers:
        if kind in _READERS:
            raise _Wrong(f"holds {kind!r}, which is a setting: move that line above [footer]")
        if kind not in (*KINDS, "default"):
            raise _Wrong(f"has no kind of recipient {kind!r}; {suggestion(kind, [*KINDS, 'default'])}")
    return {kind: _text(text) for kind, text in sorted(footers.items())}


_READERS: dict[str, Callable[[object], object]] = {
    "footer": _footer,
    "required": _names,
    "topic": _label,
    "topic_label": _label,
    "unsubscribe_label": _label,
    "priority": _choice(get_args(Priority)),
    "purpose": _choice(get_args(Purpose)),
    "expires_in": _duration,
    "collapse_interval": _duration,
    "sensitive": _fields,
    "from_name": _label,
    "reply_to": _reply_to,
    "brand": _brand,
    "layout": _switch,
}
TEMPLATE_KEYS = tuple(_READERS)
LOCALE_KEYS = ("footer", "topic_label", "unsubscribe_label")
SHARED_KEYS = ("from_name", "reply_to", "brand", "unsubscribe_label")


class Options:
    """The checked values of one TOML file. Without a file there are none."""

    def __init__(self, files: Files, path: Path | None, allowed: Collection[str]) -> None:
        self.values: dict[str, Any] = {}
        self.footers: dict[str, Snippet] = {}
        document = files.toml(path) if path else None
        self.readable = document is not None
        self.written, self._text = document or ({}, "")
        if not path:
            return
        for key, value in self.written.items():
            try:
                if key not in allowed:
                    raise _Wrong(f"is not a setting of this file; {suggestion(key, list(allowed))}")
                self.values[key] = _READERS[key](value)
            except _Wrong as wrong:
                files.report(path, self.line_of(key), f"{key if key.isprintable() else ascii(key)} {wrong}")
        for kind, text in self.values.get("footer", {}).items():
            self.footers[kind] = files.snippet(path, text, self.line_of(kind))

    def line_of(self, key: str) -> int:
        """The line that sets `key`, or failing that the first. tomllib keeps no positions."""
        for name in (key, "footer") if key in (*KINDS, "default") else (key,):
            if found := re.search(rf"""^[ \t\["']*{re.escape(name)}["' \t]*[=.\]]""", self._text, re.MULTILINE):
                return self._text.count("\n", 0, found.start()) + 1
        return 1
